"""Processes that are ranks on this machine, and the work that tests give them."""

import datetime
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch.distributed as dist

import tilewright as tw

PROMPTS = [np.random.default_rng(size).integers(0, 320, size).tolist() for size in (1, 90, 33)]


def _serve(rank, size, store, connection):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    tw.set_num_threads(1)
    limit = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", limit, size, rank)
    groups = {count: dist.new_group(range(count)) for count in range(1, size + 1)}
    while job := connection.recv():
        work, count, arguments, options = job
        try:
            connection.send(work(groups[count], *arguments, **options))
        except Exception as error:
            connection.send(f"{type(error).__name__}: {error}")
            if isinstance(error, tw.DeviceError):
                return


class Pool:
    def __init__(self, size, folder):
        context, self.connections, self.processes = multiprocessing.get_context("spawn"), [], []
        for rank in range(size):
            ours, theirs = context.Pipe()
            arguments = rank, size, folder / "store", theirs
            self.processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.connections.append(ours)

    def run(self, count, work, *arguments, **options):
        """Returns each rank's result, its error as text, or None if it ended."""
        for connection in self.connections[:count]:
            connection.send((work, count, arguments, options))
        results = []
        for connection in self.connections[:count]:
            assert connection.poll(100), "a rank hangs"
            try:
                results.append(connection.recv())
            except EOFError:
                results.append(None)
        return results

    def close(self):
        for process in self.processes:
            process.kill()


def behaviour(model):
    generations = model.generate(PROMPTS, max_tokens=4, temperature=0.9, seed=3)
    return model.logits(PROMPTS[2]).tobytes(), generations, model.digest()


def loaded(group, folder, **options):
    return behaviour(tw.load_model(folder, group=group, **options))


def _bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def costs(group, folder):
    tw.load_model(folder, group=group)  # Python reads its own modules at first.
    before = _bytes_read()
    model = tw.load_model(folder, group=group)
    return model.nbytes, _bytes_read() - before, list(model._weights.share.kv_heads)


def updated(group, folder, values, target):
    model = tw.load_model(folder, group=group, weights="int8")
    model.update_weights(values)
    model.save(target)
    return behaviour(model)


def with_a_stranger(group, folder, loading=None, calling=None):
    """The last rank has other arguments. Then all make the same call."""
    is_odd = dist.get_rank(group) == dist.get_world_size(group) - 1
    arguments = {"name_or_folder": folder} | ((loading or {}) if is_odd else {})
    model = tw.load_model(group=group, **arguments)
    arguments = {"prompts": PROMPTS, "max_tokens": 3} | ((calling or {}) if is_odd else {})
    try:
        model.generate(**arguments)
    except (tw.ArgumentError, TypeError) as error:
        return str(error), behaviour(model)
    return behaviour(model)


def with_two_models(group, folder):
    models = [tw.load_model(folder, group=group) for _ in range(2)]
    return behaviour(models[dist.get_rank(group)])


def streamed_by_threads(group, folder):
    stream, tokens = tw.load_model(folder, group=group).stream(PROMPTS[0], max_tokens=3), []
    for _ in range(4):
        with ThreadPoolExecutor(1) as thread:
            tokens += getattr(thread.submit(next, stream, None).result(), "tokens", [])
    return tokens


def with_a_death(group, folder):
    def progress(*_):
        if dist.get_rank(group) == 1:
            os._exit(1)

    tw.load_model(folder, group=group).generate(PROMPTS, max_tokens=50, progress=progress)
