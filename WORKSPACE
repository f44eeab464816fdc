# The project's own build takes its dependencies from pixi.toml and downloads nothing.
# Modules that depend on Stowage read MODULE.bazel instead.

workspace(name = "stowage")

load("//third_party:repositories.bzl", "stowage_repositories")

stowage_repositories()
