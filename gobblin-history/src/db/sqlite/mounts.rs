//! Finds out whether a file is on a network file system, where SQLite's WAL mode is not safe.

use std::path::Path;

/// Linux's names for file systems that several hosts share.
const SHARED: &str = "9p afs beegfs ceph cifs fuse.ceph-fuse fuse.glusterfs fuse.juicefs fuse.sshfs gfs2 glusterfs \
    gpfs lustre nfs nfs4 ocfs2 panfs smb3 smbfs wekafs";

/// The kind of network file system that `path` is on, or will be once it is made. Only Linux can tell.
pub(crate) fn network_file_system(path: &Path) -> Option<String> {
    let mounts = std::fs::read("/proc/self/mounts").ok()?;
    let real = path.ancestors().find_map(|folder| folder.canonicalize().ok())?;
    shared_kind(&String::from_utf8_lossy(&mounts), &real).map(str::to_owned)
}

fn shared_kind<'a>(mounts: &'a str, path: &Path) -> Option<&'a str> {
    let holders = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?.replace("\\040", " ");
        let kind = fields.next()?;
        path.starts_with(&point).then_some((point.len(), kind))
    });
    // Of two mounts on one folder, the later hides the earlier.
    let (_, kind) = holders.max_by_key(|(depth, _)| *depth)?;
    SHARED.split_whitespace().any(|shared| shared == kind).then_some(kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_and_latest_mount_decides() {
        let mounts = "/dev/sda1 / ext4 rw 0 0\n\
            auto.home /home autofs rw 0 0\n\
            filer:/home /home nfs4 rw 0 0\n\
            tmpfs /home/ann/fast tmpfs rw 0 0\n\
            mds@tcp:/fs /big\\040data lustre rw 0 0\n";
        let kind = |path| shared_kind(mounts, Path::new(path));
        assert_eq!(kind("/home/ann/.local/state"), Some("nfs4"));
        assert_eq!(kind("/big data/ann"), Some("lustre"));
        assert_eq!([kind("/home/ann/fast/work"), kind("/homework")], [None, None]);
    }
}
