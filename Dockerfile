# An image that serves one ONNX export on a CPU, with no torch. From the repository's root:
#
#   docker build --build-context model=out/q/best -t whisper-server .
#   docker run --rm -p 8000:8000 -e WHISPERQ_API_KEY --stop-timeout 600 whisper-server

FROM python:3.11-slim AS build
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.11-slim
COPY --from=model requirements.txt /model/requirements.txt
# An older export's list leaves out the server's packages.
RUN pip install --no-cache-dir -r /model/requirements.txt \
    "starlette>=1.11" "uvicorn>=0.58" "python-multipart>=0.0.37" "prometheus-client>=0.27"
COPY --from=build /wheels /wheels
RUN pip install --no-cache-dir --no-deps /wheels/*.whl && useradd --create-home whisperq
COPY --from=model --chown=whisperq . /model
USER whisperq
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["whisperq", "serve", "/model", "--host", "0.0.0.0"]
