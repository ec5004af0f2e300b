"""Makes a module of rendered pieces: drops what nothing uses, and imports what is left."""

import ast
from collections import defaultdict

_STANDARD = """atexit gzip importlib.util io itertools json math multiprocessing os re shutil struct
sys tempfile time collections:defaultdict collections:deque collections.abc:Mapping
concurrent.futures:ThreadPoolExecutor contextlib:suppress datetime:UTC datetime:datetime
datetime:timedelta functools:cache functools:cached_property functools:lru_cache functools:partial
operator:attrgetter pathlib:Path random:Random"""
_INSTALLED = """botocore.session cv2 feedrate numpy=np pyarrow=pa pyarrow.parquet=pq soundfile soxr
tiledb torch wids zarr botocore:UNSIGNED botocore.config:Config botocore.exceptions:BotoCoreError
nvidia.dali:Pipeline nvidia.dali:fn nvidia.dali:math=dali_math nvidia.dali:pipeline_def
nvidia.dali:tfrecord nvidia.dali:types nvidia.dali.pipeline:do_not_convert obstore.store:S3Store
PIL:Image tfrecord:example_pb2 torch.utils.data:DataLoader torch.utils.data:IterableDataset
torch.utils.data:get_worker_info torch.utils.dlpack:from_dlpack
webdataset.tariterators:group_by_keys webdataset.tariterators:tar_file_expander"""
_ALWAYS = {"CELL", "make_loader"}


def _imports(known: str, used: set[str]) -> str:
    """An entry is `module` or `module:name`, and may end with `=alias`."""
    lines, names = [], defaultdict[str, list[str]](list)
    for entry in known.split():
        target, _, alias = entry.partition("=")
        module, _, name = target.partition(":")
        if (alias or name or module.partition(".")[0]) in used:
            renamed = f" as {alias}" if alias else ""
            if name:
                names[module].append(name + renamed)
            else:
                lines.append(f"import {module}{renamed}")
    lines += (f"from {module} import {', '.join(own)}" for module, own in names.items())
    return "\n".join(lines)


def _names(node: ast.AST, how: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, how)}


def _defined(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    return _names(node, ast.Store) if isinstance(node, ast.Assign) else set()


def _needed(nodes: list[ast.stmt]) -> tuple[list[ast.stmt], set[str]]:
    """The statements that are reached, and the names that they use."""
    used = set(_ALWAYS)
    while True:
        kept = [node for node in nodes if not _defined(node) or _defined(node) & used]
        found = used.union(*(_free(node) for node in kept))
        if found == used:
            return kept, used
        used = found


def _free(node: ast.AST) -> set[str]:
    """The names that it takes from outside."""
    if not isinstance(node, ast.FunctionDef):
        own = _names(node, ast.Load) if isinstance(node, ast.Name) else set()
        return own.union(*map(_free, ast.iter_child_nodes(node)))
    local = _names(node, ast.Store) | {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)}
    return _names(node, ast.Load) - local


def tidied(code: str) -> str:
    """Constants come first, and all else keeps its order."""
    head, *nodes = ast.parse(code).body
    lines, (kept, used) = code.split("\n"), _needed(nodes)

    def text(node: ast.stmt) -> str:
        first = min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
        return "\n".join(lines[first - 1 : node.end_lineno])

    constants = "\n".join(text(node) for node in kept if isinstance(node, ast.Assign))
    top = [text(head), _imports(_STANDARD, used), _imports(_INSTALLED, used), constants]
    rest = [text(node) for node in kept if not isinstance(node, ast.Assign)]
    return "\n\n\n".join(["\n\n".join(top), *rest]) + "\n"
