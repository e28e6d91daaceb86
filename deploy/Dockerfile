# From the repository's root: docker build --file deploy/Dockerfile --tag cdfsql .
FROM rust:1.100-bookworm AS build
# Node.js builds the workbench's page.
COPY --from=node:26-bookworm-slim /usr/local /opt/node
ENV PATH=/opt/node/bin:$PATH
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/cli --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 cdfsql \
    && install --directory --owner cdfsql --mode 700 /var/lib/cdfsql
COPY --from=build /usr/local/bin/cdfsql /usr/local/bin/
USER cdfsql
ENV CDFSQL_CONFIG=/etc/cdfsql/config.toml CDFSQL_HOME=/var/lib/cdfsql
# Outside the volume, so that a backup of the volume cannot be decrypted on its own.
ENV CDFSQL_MASTER_KEY_FILE=/etc/cdfsql/master.key
VOLUME /var/lib/cdfsql
EXPOSE 5432 9187
ENTRYPOINT ["cdfsql"]
CMD ["serve", "--listen", "0.0.0.0:5432", "--status-listen", "0.0.0.0:9187", \
     "--tls-cert", "/etc/cdfsql/cert.pem", "--tls-key", "/etc/cdfsql/key.pem"]
