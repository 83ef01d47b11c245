# docs/production.md says how to run it.
FROM python:3.11-slim AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.11-slim
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install --no-cache-dir /wheels/*.whl \
    && useradd --system --uid 10001 hilum \
    && install --directory --owner hilum --mode 0700 /var/lib/hilum
USER hilum
WORKDIR /var/lib/hilum
VOLUME /var/lib/hilum
EXPOSE 11112 8080
HEALTHCHECK --start-period=60s CMD ["python", "-c", \
    "import urllib.request as http; http.urlopen('http://127.0.0.1:8080/health', timeout=5)"]
ENTRYPOINT ["hilum"]
CMD ["serve"]
