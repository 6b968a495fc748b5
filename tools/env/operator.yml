# The tools of those who deploy tally, for the tests of deploy/ and of the packages.
channels: [conda-forge]
dependencies:
  - etcd=3
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - kubernetes-helm=4
  - docker-compose=5
  - bubblewrap=0
  - seaweedfs=4
