# The image of any one daemon. `cargo xtask image` prepares its context, so nothing is pulled:
#
#   root/bin/ccm-PROVIDER                    statically linked
#   root/bin/ccm                             a link to it, as is the Go controller's path
#   root/etc/ssl/cert.pem                    Mozilla's roots
#   root/etc/ssl/certs/ca-certificates.crt   a link to them; a bundle that is mounted here replaces them
#   root/etc/nsswitch.conf, root/LICENSE
FROM scratch
COPY root/ /
ARG DAEMON
ARG VERSION
LABEL org.opencontainers.image.title=$DAEMON \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
ENTRYPOINT ["/bin/ccm"]
