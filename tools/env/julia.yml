# Julia, for the tests of its client.
channels: [conda-forge]
dependencies:
  - julia=1.12
