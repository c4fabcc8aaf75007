//! Finds out whether a file will be gone with the container that this process is in.

use std::path::Path;

use gobblin_core::support::environment::Environment;

/// Kubernetes, Podman and systemd-nspawn, Amazon ECS, and Cloud Run's jobs set one of these.
const VARIABLES: [&str; 4] = ["KUBERNETES_SERVICE_HOST", "container", "ECS_CONTAINER_METADATA_URI_V4", "CLOUD_RUN_JOB"];
/// Docker leaves only a file. So does an image that has since been made into a machine's disk.
const MARKERS: [&str; 2] = ["/.dockerenv", "/run/.containerenv"];

#[derive(Debug, PartialEq)]
enum Mount {
    /// The root, as the layers of an image.
    Layers,
    OtherRoot,
    /// Memory, or Kubernetes' `emptyDir`.
    Scratch,
    Volume,
}

/// Docker's containers also serve as workplaces that last, so there a folder that `was_chosen` is taken to be meant.
pub(super) fn loses(path: &Path, was_chosen: bool, environment: &Environment) -> bool {
    let has_variable = VARIABLES.iter().any(|name| environment.get(name).is_some());
    if !has_variable && (was_chosen || !MARKERS.iter().any(|marker| Path::new(marker).exists())) {
        return false;
    }
    let Ok(mounts) = std::fs::read("/proc/self/mountinfo") else { return false };
    let Some(real) = path.ancestors().find_map(|folder| folder.canonicalize().ok()) else { return false };
    match mount_of(&String::from_utf8_lossy(&mounts), &real) {
        Some(Mount::Layers | Mount::Scratch) => true,
        Some(Mount::OtherRoot) => has_variable,
        Some(Mount::Volume) | None => false,
    }
}

/// The form of `mounts` is in proc_pid_mountinfo(5).
fn mount_of(mounts: &str, path: &Path) -> Option<Mount> {
    let holders = mounts.lines().filter_map(|line| {
        let (before, after) = line.split_once(" - ")?;
        let mut fields = before.split(' ').skip(3);
        let (source, point) = (fields.next()?, fields.next()?.replace("\\040", " "));
        let mount = match after.split(' ').next()? {
            "overlay" | "fuse.fuse-overlayfs" if point == "/" => Mount::Layers,
            _ if point == "/" => Mount::OtherRoot,
            "tmpfs" | "ramfs" => Mount::Scratch,
            _ if source.contains("kubernetes.io~empty-dir") => Mount::Scratch,
            _ => Mount::Volume,
        };
        path.starts_with(&point).then_some((point.len(), mount))
    });
    holders.max_by_key(|(depth, _)| *depth).map(|(_, mount)| mount)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_volume_outlasts_a_pod() {
        let mounts = "1 0 0:50 / / rw master:1 - overlay overlay rw,lowerdir=/a\n\
            2 1 8:1 /var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/work /work rw - ext4 /dev/sda1 rw\n\
            3 1 8:16 / /data rw - ext4 /dev/sdb rw\n\
            4 3 0:60 / /data/fast rw - tmpfs tmpfs rw\n";
        let found =
            ["/root/.local", "/work/a", "/data/a", "/data/fast/a"].map(|path| mount_of(mounts, Path::new(path)));
        assert_eq!(found, [Mount::Layers, Mount::Scratch, Mount::Volume, Mount::Scratch].map(Some));
    }
}
