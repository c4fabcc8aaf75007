# shellcheck shell=bash
# Builds the last release from git's history, for the tests of mixed versions.

release_commit=5df074a

# build_release: sets TEST_RELEASED, unless it is set, to a folder with the release's `gobblin` and `pipeline`.
# It sets nothing if the commit is absent, as in a shallow clone, and fails only if the build does.
build_release() {
    local programs=${tools:?}/release-$release_commit target=${CARGO_TARGET_DIR:-$PWD/target}
    if [[ -n ${TEST_RELEASED:-} ]]; then return; fi
    if [[ ! -x $programs/pipeline ]]; then
        git cat-file -e "$release_commit^{commit}" 2>/dev/null || return 0
        echo "building the release $release_commit" >&2
        mkdir -p "$programs/source" "$target"
        target=$(cd "$target" && pwd)
        git archive "$release_commit" | tar -x -C "$programs/source"
        (
            cd "$programs/source" || exit
            # The target folder is shared, so that dependencies are compiled once. Cargo would take the release's
            # crates for today's there, unless their versions differ.
            sed -i.old 's/^version = "\(.*\)"$/version = "\1+released"/' Cargo.toml
            # Asking for a test too gives dependencies the features that they have under `cargo test`.
            cargo build -q --workspace --bins --test usage --target-dir "$target" --config profile.dev.debug=false
        )
        mv "$target/debug/gobblin" "$target/debug/pipeline" "$programs"
        rm -r "$programs/source"
    fi
    export TEST_RELEASED=$programs
}
