# The development environment that `make` creates in .conda/. The compiler and nvcc come from the system.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  # Build
  - cmake>=3.25
  - ninja
  - ccache
  - scikit-build-core
  - nanobind>=2.12,<3
  - libhwy>=1.2
  - dlpack>=1.3
  - cutlass>=4
  - fmt
  - nlohmann_json
  - libboost-headers
  - auditwheel
  - patchelf
  # Run
  - numpy>=2.1
  - ml_dtypes
  - typer
  - rich
  - pytorch-cpu>=2.11
  - safetensors
  - tokenizers<1
  - huggingface_hub>=1
  - jinja2
  - transformers>=5  # For the example and its tests.
  - matplotlib-base
  - onednn=3  # Only a peer in the benchmark.
  # Test and lint. The linters are pinned because their verdicts change between releases.
  - gtest
  - pytest
  - pytest-xdist
  - hypothesis
  - clang-format=22.1
  - clang-tools=22.1
  - clang-22=22.1  # The headers that clang-tidy parses with.
  - ruff=0.16
  - mypy=1.20
  - pip:
      # The audit's parser. conda-forge lacks this grammar.
      - tree-sitter>=0.25
      - tree-sitter-cuda>=0.21
      # They write the tests' quantized checkpoints.
      - llmcompressor==0.15.*
      - auto-round==0.16.*
