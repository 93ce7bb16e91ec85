"""A Hugging Face hub on loopback, with the file names of public repositories."""

import hashlib
import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

ROBERTA = "FacebookAI/roberta-base"
WHISPER = "openai/whisper-large-v3"
DEBERTA = "microsoft/mdeberta-v3-base"
PUBLIC_FILENAMES = {
    ROBERTA: """.gitattributes README.md config.json dict.txt flax_model.msgpack merges.txt
        model.safetensors pytorch_model.bin rust_model.ot tf_model.h5 tokenizer.json
        tokenizer_config.json vocab.json""",
    WHISPER: """.gitattributes README.md added_tokens.json config.json flax_model.msgpack
        generation_config.json merges.txt model.fp32-00001-of-00002.safetensors
        model.fp32-00002-of-00002.safetensors model.safetensors model.safetensors.index.fp32.json
        normalizer.json preprocessor_config.json pytorch_model.bin pytorch_model.bin.index.fp32.json
        pytorch_model.fp32-00001-of-00002.bin pytorch_model.fp32-00002-of-00002.bin
        special_tokens_map.json tokenizer.json tokenizer_config.json vocab.json""",
    DEBERTA: """.gitattributes README.md config.json generator_config.json pytorch_model.bin
        pytorch_model.generator.bin spm.model tf_model.h5 tokenizer_config.json""",
}
LFS_SUFFIXES = (".safetensors", ".bin", ".h5", ".msgpack", ".ot", ".model", ".onnx")


def fill_repository(repository, model_directory):
    """Return the public repository's files: paths in `model_directory`, or else placeholders."""
    files = {}
    for filename in PUBLIC_FILENAMES[repository].split():
        path = model_directory / filename
        files[filename] = path if path.exists() else f"placeholder for {filename}".encode()
    return files


class RepositoryFile:
    def __init__(self, name, content):
        self.name = name
        self.content = content
        self.size = len(content) if isinstance(content, bytes) else content.stat().st_size
        with self.open() as file:
            self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        self.is_lfs = name.endswith(LFS_SUFFIXES)

    def open(self):
        return BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")

    def describe(self):
        """Return its entry in both the model-info and the tree response."""
        blob_id = self.sha256[:40]
        entry = {"type": "file", "path": self.name, "rfilename": self.name, "size": self.size}
        entry |= {"oid": blob_id, "blobId": blob_id}
        if self.is_lfs:
            lfs = {"oid": self.sha256, "sha256": self.sha256, "size": self.size, "pointerSize": 134}
            entry["lfs"] = lfs
        return entry


class RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, size, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(size)}).items():
            self.send_header(name, value)
        self.end_headers()

    def send_json(self, value):
        body = json.dumps(value).encode()
        self.send(200, len(body), {"Content-Type": "application/json"})
        self.wfile.write(body)

    def send_file(self, repository, commit, file):
        headers = {"X-Repo-Commit": commit, "ETag": f'"{file.sha256}"'}
        if file.is_lfs:
            headers["X-Xet-Hash"] = file.sha256
            headers["X-Xet-Refresh-Route"] = f"{self.server.url}/xet-read-token"
        self.send(200, file.size, headers)
        if self.command == "GET":
            self.server.downloads.append((repository, file.name))
            with file.open() as source:
                shutil.copyfileobj(source, self.wfile)

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((path, self.headers.get("User-Agent", "")))
        parts = path.removeprefix("/api/models").strip("/").split("/")
        repository = "/".join(parts[:2])
        route, revision, *file_parts = parts[2:] if len(parts) > 3 else ("revision", "main")
        commits = self.server.repositories.get(repository)
        if not commits:
            return self.send(404, 0, {"X-Error-Code": "RepoNotFound"})
        commit = list(commits)[-1] if revision == "main" else revision
        if commit not in commits:
            return self.send(404, 0, {"X-Error-Code": "RevisionNotFound"})
        entries = [file.describe() for file in commits[commit].values()]
        if route == "revision":
            return self.send_json({"id": repository, "sha": commit, "siblings": entries})
        if route == "tree":
            return self.send_json(entries)
        file = commits[commit].get("/".join(file_parts))
        if not file or file.name in self.server.failing_filenames:
            return self.send(403 if file else 404, 0, {})
        return self.send_file(repository, commit, file)

    do_HEAD = do_GET


class Hub(ThreadingHTTPServer):
    def __init__(self, cache_directory):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cache_directory = cache_directory
        self.repositories = {}
        self.failing_filenames = set()
        self.requests = []
        self.downloads = []

    def push(self, repository, files, commit=None):
        """Add a commit with `files`, which are bytes or paths by name, and move main to it."""
        commits = self.repositories.setdefault(repository, {})
        commit = commit or hashlib.sha1(f"{repository}{len(commits)}".encode()).hexdigest()
        commits[commit] = {name: RepositoryFile(name, content) for name, content in files.items()}
        return commit

    def get_downloaded_filenames(self):
        return {filename for _, filename in self.downloads}

    def clear_client_cache(self):
        shutil.rmtree(self.cache_directory)
        self.downloads.clear()

    def stop(self):
        """Close the port, so that connections are refused."""
        self.shutdown()
        self.server_close()


@contextmanager
def serve_hub(cache_directory, monkeypatch):
    """Start a `Hub`, and direct huggingface_hub to it in this process and its children."""
    hub = Hub(cache_directory)
    threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(cache_directory))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    # This process has already read those variables.
    url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    try:
        yield hub
    finally:
        hub.stop()
