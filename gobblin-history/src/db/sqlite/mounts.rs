//! Finds out whether a file is on a disk of this machine's own, as SQLite's WAL mode needs.

use std::path::Path;

/// Linux's names for file systems that one kernel alone has mounted. Any other may be shared: NFS, SMB, Lustre, Ceph,
/// GPFS, a virtual machine's virtiofs or 9p, and whatever lies behind FUSE.
const LOCAL: &str = "aufs bcachefs btrfs ecryptfs exfat ext2 ext3 ext4 f2fs jfs nilfs2 ntfs ntfs3 overlay ramfs \
    reiserfs rootfs tmpfs ubifs vfat xfs zfs";

/// Whether `path` is known to be on a local disk, or will be once it is made. Only Linux can tell.
pub(super) fn is_local(path: &Path) -> bool {
    let Ok(mounts) = std::fs::read("/proc/self/mounts") else { return false };
    let Some(real) = path.ancestors().find_map(|folder| folder.canonicalize().ok()) else { return false };
    is_local_among(&String::from_utf8_lossy(&mounts), &real)
}

fn is_local_among(mounts: &str, path: &Path) -> bool {
    let holders = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?.replace("\\040", " ");
        let kind = fields.next()?;
        path.starts_with(&point).then_some((point.len(), kind))
    });
    // Of two mounts on one folder, the later hides the earlier.
    let deepest = holders.max_by_key(|(depth, _)| *depth);
    deepest.is_some_and(|(_, kind)| LOCAL.split_whitespace().any(|local| local == kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_and_latest_mount_decides() {
        let mounts = "/dev/sda1 / ext4 rw 0 0\n\
            /dev/sda2 /home xfs rw 0 0\n\
            filer:/home /home nfs4 rw 0 0\n\
            tmpfs /home/ann/fast tmpfs rw 0 0\n\
            host /mnt/host virtiofs rw 0 0\n\
            bucket /mnt/bucket fuse.gcsfuse rw 0 0\n\
            other /mnt/other fuse rw 0 0\n\
            mds@tcp:/fs /big\\040data lustre rw 0 0\n";
        for shared in ["/home/ann/.local/state", "/big data/ann", "/mnt/host/a", "/mnt/bucket/a", "/mnt/other/a"] {
            assert!(!is_local_among(mounts, Path::new(shared)), "{shared}");
        }
        for local in ["/home/ann/fast/work", "/homework"] {
            assert!(is_local_among(mounts, Path::new(local)), "{local}");
        }
    }
}
