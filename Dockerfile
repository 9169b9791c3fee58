# Both stages are of the same Debian release, so the binary finds the C library that it was linked against.
FROM docker.io/library/rust:1.95-slim-trixie AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
# Cargo reads every member of the workspace, even one that it does not build.
COPY e2e e2e
COPY src src
RUN cargo build --release --locked --package syncer

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /source/target/release/syncer /usr/local/bin/syncer
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/syncer"]
