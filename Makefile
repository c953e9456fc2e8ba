# Each target does all the set-up it needs: the environment in .conda/, then the build in build/.

ENV := $(CURDIR)/.conda
BUILD := $(CURDIR)/build/release
CASES ?=
export PATH := $(ENV)/bin:$(PATH)
export PIP_ROOT_USER_ACTION := ignore

CXX_FILES = $(shell find include src python tests examples -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test bench conformance lint format install clean

demo: install
	@tilewright demo

test: install
	ctest --test-dir $(BUILD) --output-on-failure
	pytest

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

format: $(ENV)/.created
	clang-format -i $(CXX_FILES)
	ruff check --select I --fix --quiet
	ruff format

# One incremental build gives the library, the C++ tests and the Python package.
install: $(ENV)/.created
	@echo "Building. The first time takes a few minutes."
	@CMAKE_PREFIX_PATH=$(ENV) python -m pip install . --quiet --no-build-isolation --no-deps --force-reinstall \
		-Cbuild-dir=$(BUILD) -Ccmake.define.TILEWRIGHT_TESTS=ON

$(ENV)/.created: environment.yml
	@tool=$$(command -v micromamba || command -v mamba || command -v conda) || { \
		echo "Tilewright's environment needs micromamba, mamba or conda on the PATH." >&2; \
		echo "Install one: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2; \
		exit 2; }; \
	echo "Creating $(ENV) with $$tool."; \
	rm -rf $(ENV) $(BUILD) && "$$tool" env create --yes --quiet --prefix $(ENV) --file environment.yml
	@touch $@

clean:
	rm -rf build
