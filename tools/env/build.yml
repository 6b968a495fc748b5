# What it takes to build tally. ./dev installs it into the user's cache folder.
channels: [conda-forge]
dependencies:
  - bazel=7.7.1
  - gxx_linux-64=14
  # The oldest C library that the program runs with: that of RHEL 8.
  - sysroot_linux-64=2.28
  - pkg-config
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - libhwy=1.4
  - gtest=1.17
  - gmock=1.17
  - yaml-cpp=0.8
  - cli11=2
  - nlohmann_json=3
  - libcurl=8
  - openssl=3
  - zlib=1
  - icu=78
  - expat=2
  - libjpeg-turbo=3.2
  - libpng=1.6
  - libtiff=4.7
  - libwebp-base=1.6
  - leptonica=1.87
  - libzip=1
  - cpp-httplib=0.43
  - prometheus-cpp=1.3
  # Only in the library that is loaded for S3 and Parquet. Arrow's build brings the AWS SDK.
  - libarrow=24
  - libparquet=24
