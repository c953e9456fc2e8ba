# Huawei's toolchain needs Python 3.11, and its torch_npu an older PyTorch than `make`'s own.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - scikit-build-core
  - nanobind>=2.12,<3
  - numpy>=2.1
  - ml_dtypes
  - typer
  - rich
  - pytorch-cpu=2.7
  - safetensors
  - tokenizers<1
  - huggingface_hub>=1
  - jinja2
  - matplotlib-base
  - pybind11
  - setuptools
  - pytest
  - pytest-xdist
  - pip:
      - tree-sitter>=0.25
      - tree-sitter-cuda>=0.21
      - triton-ascend==3.2.0
      - ascendnpu-ir==1.2.0
