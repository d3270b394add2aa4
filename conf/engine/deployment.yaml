name: deployment
about: Real clients over gRPC and TLS; engine.dir is the folder of `sarto deploy init`
dir: null
wait: 60
