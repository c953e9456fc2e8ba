# Each target does all the set-up it needs: the environment in .conda/, then the build in build/.

ENV := $(CURDIR)/.conda
BUILD := $(CURDIR)/build/release
CASES ?=
export PATH := $(ENV)/bin:$(PATH)
export PIP_ROOT_USER_ACTION := ignore
# In depend mode a miss costs no second run of the preprocessor.
export CMAKE_CXX_COMPILER_LAUNCHER := $(ENV)/bin/ccache
export CMAKE_CUDA_COMPILER_LAUNCHER := $(ENV)/bin/ccache
export CCACHE_DEPEND := 1

PIP_BUILD = . --quiet --no-build-isolation --no-deps -Cbuild-dir=$(BUILD) -Ccmake.define.TILEWRIGHT_TESTS=ON
CXX_FILES = $(shell find include src python tests examples -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test bench conformance lint analyze format generate wheel sanitize test-arm test-triton install install-triton clean

demo: install
	@tilewright demo

test: install
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --parallel $$(nproc)
	pytest --numprocesses $$(nproc) --maxprocesses 8 --dist worksteal

bench: install
	@tilewright bench

conformance: install
	@test -n "$(CASES)" || { echo "Name a folder or files of case lists: make conformance CASES=..." >&2; exit 2; }
	python tests/conformance.py $(CASES)

lint: install
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check
	ruff check
	mypy
	python tests/tidy.py $(BUILD)

# clang's static analyzer, which takes three times as long as all of `lint`.
analyze: install
	python tests/tidy.py --analyzer $(BUILD)

# The C++ declarations of the elementwise functions, from their Python ones.
generate: $(ENV)/.created
	clang-format -i $$(python -B python/codegen/headers.py)

format: $(ENV)/.created
	clang-format -i $(CXX_FILES)
	ruff check --select I --fix --quiet
	ruff format

# auditwheel copies in the shared libraries, and tags the wheel with the oldest glibc that it runs on.
wheel: $(ENV)/.created
	rm -rf build/wheel dist
	CMAKE_PREFIX_PATH=$(ENV) python -m pip wheel $(PIP_BUILD) --wheel-dir build/wheel
	auditwheel repair build/wheel/*.whl --wheel-dir dist

# Sanitizers and emulators are slow, so there each random test stops after this many calls, or once
# it has seen every strategy.
SEEDS ?= 100
CTEST = TILEWRIGHT_SEEDS=$(SEEDS) ctest --output-on-failure --parallel $$(nproc) --exclude-regex '^Package$(ALSO_EXCLUDED)'
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DTILEWRIGHT_CUDA=OFF -DTILEWRIGHT_TESTS=ON

# Without die_after_fork=0, TSan refuses the threads that the test of fork starts.
sanitize: sanitize-address sanitize-thread
sanitize-address: SANITIZERS = address,undefined,float-cast-overflow
sanitize-thread: SANITIZERS = thread
sanitize-%: $(ENV)/.created
	$(CONFIGURE) -B build/$* -DCMAKE_PREFIX_PATH=$(ENV) -DCMAKE_BUILD_TYPE=Sanitize \
		-DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=$(SANITIZERS) -fno-sanitize-recover=all"
	cmake --build build/$* --target tilewright_tests
	TSAN_OPTIONS=die_after_fork=0 $(CTEST) --test-dir build/$*

# The module has the stable ABI, so this machine's Python headers serve. GoogleTest is built from
# the system's copy of its source, if there is one.
ARM := $(CURDIR)/build/arm
# QEMU itself aborts if the child of a fork starts a thread.
test-arm: ALSO_EXCLUDED = |AfterFork
test-arm: $(ENV)/.created $(ARM)/.created
	$(CONFIGURE) -B $(ARM)/build --toolchain $(CURDIR)/tests/arm/toolchain.cmake \
		-DTILEWRIGHT_PYTHON=ON -DPython_EXECUTABLE=$(ENV)/bin/python \
		-Dnanobind_DIR=$$(python -m nanobind --cmake_dir) -DDLPACK_INCLUDE_DIR=$(ENV)/include \
		-DFETCHCONTENT_SOURCE_DIR_GTEST=$(wildcard /usr/src/googletest)
	cmake --build $(ARM)/build --target _core tilewright_tests
	rm -rf $(ARM)/site/tilewright && cp -r python/tilewright $(ARM)/site
	for part in python library; do cmake --install $(ARM)/build --component $$part --prefix $(ARM)/site; done
	PYTHONPATH=$(ARM)/site $(ARM)/tools/bin/qemu-execve-aarch64 \
		-L $(ARM)/tools/aarch64-conda-linux-gnu/sysroot $(ARM)/libraries/bin/python \
		-m pytest --noconftest --verbose tests/python/contracts/test_digests.py
	$(CTEST) --test-dir $(ARM)/build

# The Ascend kernels. One process can't both interpret and lower them. SAMPLE=N runs one in N of
# the seeded calls, and CASES names the fused operator's public list.
TRITON := $(CURDIR)/build/triton
SAMPLE ?= 1
TRITON_TESTS = TILEWRIGHT_SAMPLE=$(SAMPLE) TILEWRIGHT_CASES=$(CASES) $(TRITON)/env/bin/pytest \
	--numprocesses $$(nproc) --maxprocesses 8 --dist worksteal
test-triton: install-triton
	TRITON_INTERPRET=1 $(TRITON_TESTS) tests/triton/interpreted
	TRITON_INTERPRET=0 $(TRITON_TESTS) tests/triton/lowered

install-triton: $(ENV)/.created $(TRITON)/.created
	@CMAKE_PREFIX_PATH=$(ENV) $(TRITON)/env/bin/python -m pip install . --quiet --no-build-isolation --no-deps \
		-Cbuild-dir=$(TRITON)/build -Ccmake.define.TILEWRIGHT_CUDA=OFF --force-reinstall

# Builds what has changed, and installs the Python package. The C++ tests share its objects.
install: $(ENV)/.created
	@echo "Building. The first time takes about 10 minutes on two cores."
	@CMAKE_PREFIX_PATH=$(ENV) python -m pip install $(PIP_BUILD) --force-reinstall

# $(call create,PREFIX,FILE[,VARIABLE=VALUE])
define create
@tool=$$(command -v micromamba || command -v mamba || command -v conda) || { \
	echo "Tilewright's environment needs micromamba, mamba or conda on the PATH." >&2; \
	echo "Install one: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2; \
	exit 2; }; \
echo "Creating $(1) with $$tool."; \
rm -rf $(1) && $(3) "$$tool" env create --yes --quiet --prefix $(1) --file $(2)
endef

$(ENV)/.created: environment.yml
	$(call create,$(ENV),$<)
	@rm -rf $(BUILD) && touch $@

$(ARM)/.created: tests/arm/tools.yml tests/arm/libraries.yml | $(ENV)/.created
	@rm -rf $(ARM)
	$(call create,$(ARM)/tools,tests/arm/tools.yml)
	$(call create,$(ARM)/libraries,tests/arm/libraries.yml,CONDA_SUBDIR=linux-aarch64)
	python -m pip install ml_dtypes --quiet --no-deps --only-binary=:all: --target $(ARM)/site \
		--platform manylinux_2_28_aarch64 --python-version 3.13
	@touch $@

$(TRITON)/.created: tests/triton/environment.yml
	@rm -rf $(TRITON)
	$(call create,$(TRITON)/env,$<)
	@touch $@

clean:
	rm -rf build dist
