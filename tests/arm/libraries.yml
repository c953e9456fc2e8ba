# The aarch64 libraries and Python that `make test-arm` links and runs.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - numpy>=2.1
  - pytest
  - libhwy>=1.2
  - fmt
  - nlohmann_json
  - libboost-headers
