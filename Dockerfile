# Both stages are of the same Debian release, so the binary finds the C library that it was linked against.
FROM docker.io/library/rust:1.95-slim-trixie AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
# Cargo reads every member of the workspace, even those that it does not build.
COPY e2e/Cargo.toml e2e/
COPY fuzz/Cargo.toml fuzz/
COPY model/Cargo.toml model/
# Empty sources first, so that the dependencies have a layer which only a change to the manifests above rebuilds.
RUN mkdir -p src e2e/src e2e/tests/suite fuzz/src model/src \
  && touch src/lib.rs e2e/src/lib.rs e2e/tests/suite/main.rs fuzz/src/main.rs model/src/main.rs \
  && echo 'fn main() {}' >src/main.rs \
  && cargo build --release --locked --package syncer
COPY src src
# COPY keeps the files' times, which may be older than that build.
RUN touch src/main.rs src/lib.rs && cargo build --release --locked --package syncer

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /source/target/release/syncer /usr/local/bin/syncer
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/syncer"]
