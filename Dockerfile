# docker build --build-arg CLOUD=gcp --tag trimtab-gcp:0.1.0 .
#
# Both stages are Debian 12, so that the binary finds the glibc it was linked with.
FROM rust:1.95-bookworm AS build
ARG CLOUD
ARG TARGETARCH
RUN case "$CLOUD" in mock|exoscale|gcp|aws) ;; \
    *) echo "pass --build-arg CLOUD=mock, exoscale, gcp or aws" >&2; exit 1 ;; esac
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,id=trimtab-registry-$TARGETARCH,sharing=locked \
    --mount=type=cache,target=/src/target,id=trimtab-target-$TARGETARCH,sharing=locked \
    cargo build -p "trimtab-$CLOUD" --release --locked \
    && cp "target/release/trimtab-$CLOUD" /trimtab

# glibc, libgcc and CA certificates; no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
ARG CLOUD
LABEL org.opencontainers.image.title="trimtab-$CLOUD" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /trimtab /trimtab
COPY LICENSE /LICENSE
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/trimtab"]
CMD ["run"]
