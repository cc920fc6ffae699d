"""Saved policies on the Hugging Face Hub, through its own library."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxrl.core.errors import InputError
from jaxrl.runs.policies.saved import MAX_FILES, RECORD, check_size
from jaxrl.runs.storage.locks import LOCK

PREFIX = "hf://"
OF_A_POLICY = [RECORD, "data-*/*"]


@contextmanager
def _library(doing: str) -> Iterator[Any]:
    try:
        import huggingface_hub
        from huggingface_hub.errors import HFValidationError, HTTPError
    except ImportError:
        raise InputError("the Hub needs huggingface_hub, which is jaxrl's hub extra") from None
    try:
        yield huggingface_hub
    except (OSError, HTTPError, HFValidationError) as error:
        raise InputError(f"cannot {doing}: {error}") from None


def _check_name(repo: str) -> None:
    if repo.count("/") != 1:
        raise InputError(f"a policy on the Hub is named as OWNER/NAME, unlike {repo!r}")


def download(name: str) -> Path:
    """Of hf://OWNER/NAME, or hf://OWNER/NAME@REVISION. Without the Hub, the cache's copy."""
    repo, _, revision = name.removeprefix(PREFIX).partition("@")
    _check_name(repo)
    asked = {"repo_id": repo, "revision": revision or None, "allow_patterns": OF_A_POLICY}
    with _library(f"fetch {name}") as hub:
        try:
            files = hub.snapshot_download(**asked, dry_run=True)
        except hub.errors.DryRunError as unreachable:
            try:
                return Path(hub.snapshot_download(**asked, local_files_only=True))
            except hub.errors.LocalEntryNotFoundError:
                raise OSError(f"no copy is cached, and: {unreachable.__cause__}") from None
        if RECORD not in [file.filename for file in files] or len(files) > MAX_FILES:
            raise InputError(f"{name} is no saved policy: it needs {RECORD} and few files")
        check_size(sum(file.file_size for file in files), name)
        return Path(hub.snapshot_download(**asked))


def check_target(repo: str) -> None:
    """A push replaces a policy and its card, and no other repository's files."""
    _check_name(repo)
    with _library(f"push to {repo}") as hub:
        files = hub.list_repo_files(repo) if hub.repo_exists(repo) else []
    if RECORD not in files and (others := set(files) - {".gitattributes"}):
        raise InputError(f"{repo} holds other files, such as {min(others)}; choose another name")


def upload(folder: Path, repo: str, private: bool) -> str:
    """In one commit. Returns the repository's address."""
    with _library(f"push to {repo}") as hub:
        address = hub.create_repo(repo, private=private or None, exist_ok=True)
        if private and not hub.repo_info(repo).private:
            raise InputError(f"{repo} exists and is public; make it private, or choose another")
        hub.upload_folder(
            repo_id=repo,
            folder_path=folder,
            commit_message="Upload a policy",
            ignore_patterns=[LOCK],
            delete_patterns=OF_A_POLICY,
        )
        return str(address)
