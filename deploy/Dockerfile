# `make image` puts a static binary and this machine's CA roots in build/image/, and builds this from there.
FROM scratch
COPY ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY shardfeed /usr/bin/shardfeed
ENV PATH=/usr/bin
USER 65532:65532
# With no arguments and STORAGE_URI set, it is Kubeflow's dataset initializer.
ENTRYPOINT ["/usr/bin/shardfeed"]
