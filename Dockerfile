# The image has the binary, the C library and the certificate authorities: no shell, and no root.
# It uses glibc because musl's allocator makes threads wait for each other.
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin ringway \
    && strip -o /ringway target/release/ringway \
    && mkdir /state

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /ringway /usr/local/bin/ringway
COPY --from=build --chown=65532:65532 /state /var/lib/ringway
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# The state file is ringway.state in the working directory.
WORKDIR /var/lib/ringway
VOLUME /var/lib/ringway
EXPOSE 6380 6390
ENTRYPOINT ["ringway"]
CMD ["serve", "--config", "/etc/ringway/ringway.yaml"]
