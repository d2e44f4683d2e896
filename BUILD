load("@rules_python//python:defs.bzl", "py_binary", "py_library", "py_test")

package(default_visibility = ["//visibility:public"])

licenses(["notice"])

exports_files(["LICENSE"])

py_library(
    name = "utils",
    srcs = glob(["utils/**/*.py"]),
    data = ["utils/py.typed"],
    imports = [".."],
    deps = [
        "@pypi//cloudpickle",
        "@pypi//dm_sonnet",
        "@pypi//gin_config",
        "@pypi//gymnasium",
        "@pypi//numpy",
        "@pypi//tensorflow",
        "@pypi//tensorflow_probability",
    ],
)

py_library(
    name = "ops",
    srcs = glob(["ops/**/*.py"]),
    data = ["ops/py.typed"],
    imports = [".."],
    deps = [
        ":utils",
        "@pypi//numpy",
        "@pypi//tensorflow",
        "@pypi//tensorflow_probability",
    ],
)

py_library(
    name = "networks",
    srcs = glob(["networks/**/*.py"]),
    data = ["networks/py.typed"],
    imports = [".."],
    deps = [
        ":ops",
        ":utils",
        "@pypi//dm_sonnet",
        "@pypi//gin_config",
        "@pypi//numpy",
        "@pypi//tensorflow",
        "@pypi//tensorflow_probability",
    ],
)

py_library(
    name = "envs",
    srcs = glob(["envs/**/*.py"]),
    data = ["envs/py.typed"],
    imports = [".."],
    deps = [
        ":utils",
        "@pypi//cloudpickle",
        "@pypi//gin_config",
        "@pypi//gymnasium",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)

py_library(
    name = "blocks",
    srcs = glob(["blocks/**/*.py"]),
    data = ["blocks/py.typed"],
    imports = [".."],
    deps = [
        ":networks",
        ":ops",
        ":utils",
        "@pypi//dm_sonnet",
        "@pypi//gin_config",
        "@pypi//numpy",
        "@pypi//tensorflow",
        "@pypi//tensorflow_probability",
    ],
)

py_library(
    name = "agents",
    srcs = glob(["agents/**/*.py"]),
    data = ["agents/py.typed"],
    imports = [".."],
    deps = [
        ":blocks",
        ":networks",
        ":ops",
        ":utils",
        "@pypi//dm_sonnet",
        "@pypi//gin_config",
        "@pypi//numpy",
        "@pypi//tensorflow",
        "@pypi//tensorflow_probability",
    ],
)

py_library(
    name = "data",
    srcs = glob(["data/**/*.py"]),
    data = ["data/py.typed"],
    imports = [".."],
    deps = [
        ":agents",
        ":blocks",
        ":ops",
        ":utils",
        "@pypi//duckdb",
        "@pypi//gin_config",
        "@pypi//gymnasium",
        "@pypi//numpy",
        "@pypi//pyarrow",
        "@pypi//tensorflow",
    ],
)

py_library(
    name = "training",
    srcs = glob(["training/**/*.py"]),
    data = ["training/py.typed"] + glob(["training/presets/*.gin"]),
    imports = [".."],
    deps = [
        ":agents",
        ":blocks",
        ":data",
        ":envs",
        ":networks",
        ":ops",
        ":utils",
        "@pypi//dm_sonnet",
        "@pypi//filelock",
        "@pypi//gin_config",
        "@pypi//gymnasium",
        "@pypi//numpy",
        "@pypi//tensorflow",
        "@pypi//tensorflow_probability",
        "@pypi//tqdm",
    ],
)

py_library(
    name = "experiments",
    srcs = glob(["experiments/**/*.py"]),
    data = ["experiments/py.typed"],
    imports = [".."],
    deps = [
        ":agents",
        ":blocks",
        ":data",
        ":envs",
        ":networks",
        ":ops",
        ":training",
        ":utils",
        "@pypi//dm_sonnet",
        "@pypi//filelock",
        "@pypi//gin_config",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)

py_library(
    name = "testing",
    srcs = glob(["testing/**/*.py"]),
    data = ["testing/py.typed"],
    imports = [".."],
    deps = [
        ":agents",
        ":blocks",
        ":data",
        ":envs",
        ":experiments",
        ":networks",
        ":ops",
        ":training",
        ":utils",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)

py_library(
    name = "cli",
    srcs = glob(["cli/**/*.py"]),
    data = ["cli/py.typed"],
    imports = [".."],
    deps = [
        ":agents",
        ":blocks",
        ":data",
        ":envs",
        ":experiments",
        ":networks",
        ":ops",
        ":training",
        ":utils",
        "@pypi//absl_py",
        "@pypi//tensorflow",
    ],
)

py_binary(
    name = "sestet",
    srcs = ["cli/__main__.py"],
    main = "cli/__main__.py",
    deps = [
        ":cli",
        # Imported by TensorFlow Probability, which does not declare them.
        "@pypi//setuptools",
        "@pypi//tf_keras",
    ],
)

# Not "tests": its executable would hide the folder of that name.
py_test(
    name = "sestet_test",
    size = "enormous",
    srcs = glob([
        "benchmarks/**/*.py",
        "examples/*.py",
        "tests/**/*.py",
    ]),
    data = glob(
        [
            "docs/**",
            "examples/clients/*",
            "tests/**",
        ],
        exclude = ["**/*.py"],
    ) + [
        "BUILD",
        "README.md",
        "mkdocs.yml",
        "pyproject.toml",
        "setup.py",
    ],
    imports = ["."],
    main = "tests/__main__.py",
    deps = [
        ":cli",
        ":testing",
        "@pypi//ai_edge_litert",
        "@pypi//ale_py",
        "@pypi//box2d",
        "@pypi//brax",
        "@pypi//dm_env",
        "@pypi//duckdb",
        "@pypi//envpool",
        "@pypi//flax",
        "@pypi//gym",
        "@pypi//gymnax",
        "@pypi//imageio",
        "@pypi//imageio_ffmpeg",
        "@pypi//jax",
        "@pypi//matplotlib",
        "@pypi//minari",
        "@pypi//minigrid",
        "@pypi//mkdocs",
        "@pypi//mkdocstrings_python",
        "@pypi//mlflow_skinny",
        "@pypi//mpe2",
        "@pypi//mujoco",
        "@pypi//mujoco_mjx",
        "@pypi//onnx",
        "@pypi//onnxruntime",
        "@pypi//opencv_python_headless",
        "@pypi//optuna",
        "@pypi//pettingzoo",
        "@pypi//pgx",
        "@pypi//psycopg",
        "@pypi//pyarrow",
        "@pypi//pygame_ce",
        "@pypi//pytest",
        "@pypi//setuptools",
        "@pypi//shimmy",
        "@pypi//tensorboard",
        "@pypi//tensorflow_serving_api",
        "@pypi//tf2onnx",
        "@pypi//tf_keras",
    ],
)
