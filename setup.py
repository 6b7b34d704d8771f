"""Compile every module that has a .pxd beside it. Without a C compiler they run as Python."""

import hashlib
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "annotation_typing": False,
}


def source_of(module: str) -> Path:
    return Path(*module.split(".")).with_suffix(".py")


class BuildKernels(build_ext):
    """Optimise, and leave a digest of the source so that tests notice a stale extension."""

    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type != "msvc":
            ext.extra_compile_args = ["-O3", "-g0"]
        super().build_extension(ext)

    def run(self) -> None:
        self.parallel = self.parallel or True
        super().run()
        for ext in self.extensions:
            built, source = Path(self.get_ext_fullpath(ext.name)), source_of(ext.name)
            if built.exists():
                digest = hashlib.sha256(source.read_bytes())
                digest.update(source.with_suffix(".pxd").read_bytes())
                built.with_name(f"{source.stem}.sha256").write_text(digest.hexdigest())


def kernels() -> list[Extension]:
    modules = [
        ".".join(path.with_suffix("").parts) for path in sorted(Path("memplan").rglob("*.pxd"))
    ]
    extensions = cythonize(
        [Extension(module, [source_of(module).as_posix()]) for module in modules],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
    )
    for extension in extensions:
        extension.optional = True
    return extensions


setup(ext_modules=kernels(), cmdclass={"build_ext": BuildKernels})
