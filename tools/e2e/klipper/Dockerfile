# The stand-in for klipper-lb. Its programs come from the image of the cluster's nodes, so nothing is pulled.
ARG NODE_IMAGE
FROM $NODE_IMAGE AS node
RUN mkdir -p /out/run \
 && files=$(echo /bin/sh /bin/grep /bin/sleep /usr/sbin/xtables-*-multi /usr/lib/*/xtables/*.so) \
 && cp --parents --dereference $files $(ldd $files | grep -o '/[^ ]* (' | tr -d ' (' | sort -u) /out \
 && for name in iptables ip6tables; do ln -s xtables-nft-multi /out/usr/sbin/$name; done

FROM scratch
COPY --from=node /out/ /
COPY entry /usr/bin/
ENV PATH=/usr/sbin:/usr/bin:/bin
CMD ["entry"]
