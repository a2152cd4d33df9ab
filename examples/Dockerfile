# A server whose kernels are compiled already. From the root of a clone:
#
#   docker build -f examples/Dockerfile -t amxsmall .
#   docker run -e AMXSMALL_API_KEY -p 127.0.0.1:8000:8000 amxsmall
#
# For a model of your own, COPY its folder into the second stage, and add its path to MODELS.

# The full image has a C compiler, for the AMX library.
FROM python:3.11 AS build
RUN python -m venv /opt/venv
COPY setup.py setup.cfg pyproject.toml MANIFEST.in README.md /src/
COPY kernels /src/kernels
COPY amxsmall /src/amxsmall
RUN /opt/venv/bin/pip install --no-cache-dir "/src[serve]"

FROM python:3.11-slim
COPY --from=build /opt/venv /opt/venv
RUN useradd --create-home amxsmall
USER amxsmall
ENV PATH=/opt/venv/bin:$PATH \
    NUMBA_CACHE_DIR=/home/amxsmall/kernels \
    MODELS="base qa instruct"

# Kernels are compiled for this machine's CPU. On another kind, a container compiles its own as it starts.
RUN amxsmall serve $MODELS --warm-only

EXPOSE 8000
HEALTHCHECK --start-period=5m \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
# With exec, SIGTERM goes to the server and not to a shell.
CMD ["sh", "-c", "exec amxsmall serve $MODELS --host 0.0.0.0"]
