# The worker. Build it from the repository's root: docker build -f deploy/Dockerfile .
# The aria extra runs on no later Python.
FROM python:3.12-slim
COPY pyproject.toml README.md /source/
COPY src /source/src
RUN pip install --no-cache-dir '/source[server,aria,lerobot]' && useradd --create-home egoverse
USER egoverse
ENTRYPOINT ["egoverse"]
