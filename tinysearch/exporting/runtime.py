from tinysearch.serving.folder import Manifest


def runtime_files(manifest: Manifest) -> dict[str, bytes]:
    return {}
