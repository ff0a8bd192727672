"""What can be wrong with a model's file before its format matters."""

from pathlib import Path

from opblame.errors import UsageError

_LFS_POINTER = b"version https://git-lfs"


def check_model_file(path: Path) -> None:
    try:
        if path.is_dir():
            return
        with path.open("rb") as file:
            start = file.read(200)
    except FileNotFoundError:
        raise UsageError(f"There is no model at {path}. Check the path.") from None
    except OSError as error:
        raise UsageError(f"Cannot read the model {path}: {error.strerror}. Check the path and permissions.") from error
    if not start:
        raise UsageError(f"The model {path} is empty. Export or copy it again.")
    if start.startswith(_LFS_POINTER):
        raise UsageError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull` in its repository.")
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise UsageError(f"{path} is a web page, not the model. Download the raw file.")
