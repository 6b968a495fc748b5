# The linters of `./dev lint`.
channels: [conda-forge]
dependencies:
  - clang-tools=22.1.0
  - clang=22.1.0
  - buildifier=8.5.1
  - shellcheck=0.11
  - ruff=0.16
