# What tests/golden needs on Arm. Protobuf's version must be that of build.yml, whose protoc is used.
channels: [conda-forge]
dependencies:
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - libhwy=1.3
  - nlohmann_json=3
  - openssl=3
  - yaml-cpp=0.8
