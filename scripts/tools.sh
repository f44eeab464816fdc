# shellcheck shell=bash
# Sourced by the project's scripts: finds the checkout, installs the pinned tools and runs Bazel.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
readonly root
readonly pixi_version=0.69.0

die() {
  echo "dev: $*" >&2
  exit 1
}

# Puts a pixi on PATH, installing one under the folder $1 if the user has none.
find_pixi() {
  local bootstrap=$1/bootstrap
  PATH=$PATH:$bootstrap/bin
  command -v pixi >/dev/null && return
  command -v micromamba >/dev/null ||
    die "needs pixi or micromamba on PATH to install its tools, and found neither."
  micromamba create --quiet --yes --prefix "$bootstrap" --override-channels \
    --channel conda-forge "pixi=$pixi_version" >&2
}

# Installs the named environments of pixi.toml, unless they are up to date.
install_environments() {
  local home manifest wanted name stamp
  home=$(realpath "$root/.pixi")
  # A .pixi that links to another checkout's follows that checkout's manifest, so that the two
  # never undo each other's installs.
  manifest=${home%/.pixi}/pixi.toml
  [[ -f $manifest ]] || manifest=$root/pixi.toml
  wanted="$home $(sha256sum <"$manifest")" # Packages hold their own path, so a move counts too.
  for name in "$@"; do
    stamp=$home/envs/$name/.installed
    [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && continue
    echo "dev: installing the '$name' environment of pixi.toml" >&2
    mkdir -p "$home"
    find_pixi "$home"
    pixi install --manifest-path "$manifest" --environment "$name" >&2
    echo "$wanted" >"$stamp"
  done
}

# Makes `bazel` and `python` the pinned ones.
use_build_tools() {
  command -v g++ >/dev/null || die "needs g++ (12 or later) on PATH, and found none."
  install_environments default libs
}

python() {
  "$root/.pixi/envs/default/bin/python" "$@"
}

# Skips the package's `bazel` wrapper, which splits quoted arguments. Bazel's helper programs find
# their libraries by a relative path, which fixes where they must be unpacked.
bazel_in() (
  cd "$1" && shift || exit
  prefix=$(realpath "$root/.pixi/envs/default")
  JAVA_HOME=$prefix/lib/jvm exec "$prefix/bin/bazel-real" --output_user_root="$prefix/share/bazel" "$@"
)

bazel() {
  bazel_in "$root" "$@"
}
