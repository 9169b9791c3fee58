# The tests' image on kind. Like the lab's, it is Debian's busybox with curl, and it sleeps until SIGTERM.
FROM docker.io/library/debian:trixie-slim
RUN apt-get update && apt-get install -y --no-install-recommends busybox curl && mkdir /applets && busybox --install -s /applets
ENV PATH=/applets:/usr/bin
CMD ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]
