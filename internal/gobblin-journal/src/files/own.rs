//! The journal that this process writes.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gobblin_core::model::Event;
use gobblin_core::support::text;

use super::disk::{Disk, DiskFile};
use super::folder::{self, Folder};
use super::manifest::{MANIFEST, Manifest};
use super::open_runs::OpenRuns;
use super::segment::{self, Line, Numbered};
use super::settings::JournalSettings;

const LARGEST_SEGMENT: u64 = 4 << 20;
/// A snapshot up to this weight is written whenever one is of use.
const SMALL_SNAPSHOT: usize = 16 << 10;
/// How long the measured size of other journals is trusted.
const MEASURE_EVERY: Duration = Duration::from_secs(10);
/// The same while there is no room, as a replay may be making some.
const MEASURE_EVERY_WHEN_FULL: Duration = Duration::from_secs(1);

/// What became of some events.
pub(crate) enum Written {
    /// They are all in this segment.
    All(Arc<Path>),
    /// Only the starts and endings are written, to this segment if there were any.
    Essentials(Option<Arc<Path>>, io::Error),
    Nothing(io::Error),
}

#[derive(Clone)]
pub(crate) struct Segment {
    pub path: Arc<Path>,
    pub numbers: Range<u64>,
    length: u64,
    is_synced: bool,
}

pub(crate) struct OwnJournal {
    disk: Arc<dyn Disk>,
    settings: JournalSettings,
    manifest: Manifest,
    /// Made at the first write.
    folder: Option<Folder>,
    has_backup: bool,
    /// By their first numbers.
    segments: BTreeMap<u64, Segment>,
    /// The file of the last segment, unless the next write starts another.
    file: Option<Box<dyn DiskFile>>,
    /// The bytes of events in that file.
    file_event_bytes: u64,
    size: u64,
    /// The bytes of other journals, and when they were measured.
    others: Option<(u64, Instant)>,
    open: OpenRuns,
    /// The first number of the segment with the last snapshot.
    snapshot_segment: u64,
    /// The weight of the events since a snapshot was last tried.
    weight_since_snapshot: usize,
    /// Whether events are missing from the disk since the last snapshot.
    has_gap: bool,
}

impl OwnJournal {
    pub fn new(disk: Arc<dyn Disk>, settings: JournalSettings, manifest: Manifest) -> Self {
        Self {
            disk,
            settings,
            manifest,
            folder: None,
            has_backup: false,
            segments: BTreeMap::new(),
            file: None,
            file_event_bytes: 0,
            size: 0,
            others: None,
            open: OpenRuns::default(),
            snapshot_segment: 0,
            weight_since_snapshot: 0,
            has_gap: false,
        }
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn has_open_runs(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    /// The bytes of all journals under the root.
    pub fn used(&self) -> u64 {
        self.size + self.others.map_or(0, |(size, _)| size)
    }

    /// Brings [`Self::used`] up to date, if that is due.
    pub fn measure_others(&mut self, now: Instant) {
        let trusted_for = if self.has_gap { MEASURE_EVERY_WHEN_FULL } else { MEASURE_EVERY };
        if self.others.is_none_or(|(_, measured)| now.saturating_duration_since(measured) > trusted_for) {
            let own = self.folder.as_ref().map(|folder| folder.path.as_path());
            self.others = Some((folder::total_size(&*self.disk, &self.settings.root, own), now));
        }
    }

    /// The segments that may be changed or deleted: those before the last snapshot, oldest first.
    /// The later ones are needed to find the runs that a crash leaves open.
    pub fn old_segments(&self) -> Vec<Segment> {
        self.segments.range(..self.snapshot_segment).map(|(_, segment)| segment.clone()).collect()
    }

    /// Some events will never come here. `starts` are the starts of the runs that are open after them.
    pub fn skip_events(&mut self, starts: &[Event]) {
        self.open.restore(starts);
        self.has_gap = true;
    }

    /// Begins a new segment at the event `next` if the current one is full. With `eagerly`, a much
    /// smaller one counts as full, so that what it holds can be deleted sooner.
    pub fn rotate(&mut self, next: u64, eagerly: bool) -> io::Result<()> {
        let mut full_size = LARGEST_SEGMENT.min(self.settings.max_size / 8);
        if eagerly || self.has_gap {
            full_size /= 8;
        }
        if self.file.is_some() && self.file_event_bytes <= full_size {
            return Ok(());
        }
        self.file = None;
        let Some(snapshot) = self.encode_snapshot_if_due()? else { return Ok(()) };
        let length = snapshot.len() as u64;
        // A full journal could never shrink unless a snapshot that frees far more may pass the limit.
        let freed: u64 = self.segments.range(self.snapshot_segment..).map(|(_, segment)| segment.length).sum();
        if self.used() + length <= self.settings.max_size || length <= freed / 8 {
            self.write(next..next, &snapshot)?;
            self.note_snapshot();
        }
        Ok(())
    }

    /// A large snapshot waits until as much has happened as it holds. So the bytes written grow
    /// with the events, however many runs are open.
    fn encode_snapshot_if_due(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.open.weight() > SMALL_SNAPSHOT + self.weight_since_snapshot {
            return Ok(None);
        }
        self.weight_since_snapshot = 0;
        let mut line = Vec::new();
        Line::Open(self.open.snapshot()).append_to(&mut line)?;
        Ok(Some(line))
    }

    fn note_snapshot(&mut self) {
        self.snapshot_segment = self.segments.last_key_value().map_or(0, |(first, _)| *first);
        self.has_gap = false;
    }

    /// Appends `events`, which lie within `numbers` and have this weight, as far as there is room.
    pub fn append(&mut self, numbers: Range<u64>, events: &[Numbered], weight: usize) -> Written {
        let written = match self.append_all(numbers.clone(), events) {
            Ok(segment) => Written::All(segment),
            Err(cause) => {
                self.has_gap = true;
                match self.append_essentials(numbers, events) {
                    Ok(segment) => Written::Essentials(segment, cause),
                    Err(_) => Written::Nothing(cause),
                }
            }
        };
        for (_, event) in events {
            self.open.apply(event);
        }
        self.weight_since_snapshot += weight;
        written
    }

    fn append_all(&mut self, numbers: Range<u64>, events: &[Numbered]) -> io::Result<Arc<Path>> {
        let room = self.settings.detail_limit().saturating_sub(self.used());
        if room == 0 {
            return Err(self.no_room());
        }
        let lines = segment::encode(events)?;
        let Some(room) = room.checked_sub(lines.len() as u64) else { return Err(self.no_room()) };
        if self.has_gap
            && let Some(snapshot) = self.encode_snapshot_if_due()?
            && snapshot.len() as u64 <= room
        {
            self.write(numbers.start..numbers.start, &snapshot)?;
            self.note_snapshot();
        }
        self.write(numbers, &lines)
    }

    fn append_essentials(&mut self, numbers: Range<u64>, events: &[Numbered]) -> io::Result<Option<Arc<Path>>> {
        let essentials: Vec<_> =
            events.iter().filter_map(|(number, event)| Some((*number, event.without_detail()?))).collect();
        if essentials.is_empty() {
            return Ok(None);
        }
        let lines = segment::encode(&essentials)?;
        if self.used() + lines.len() as u64 > self.settings.max_size {
            return Err(self.no_room());
        }
        self.write(numbers, &lines).map(Some)
    }

    pub fn no_room(&self) -> io::Error {
        io::Error::other(format!("it has reached journal.max.size, {}", text::size(self.settings.max_size)))
    }

    /// Appends `lines` to the last segment, or to a new one. A snapshot has no `numbers`.
    fn write(&mut self, numbers: Range<u64>, lines: &[u8]) -> io::Result<Arc<Path>> {
        if self.file.is_none() {
            self.start_segment(numbers.start)?;
        }
        let (Some(file), Some(segment)) = (&mut self.file, self.segments.values_mut().next_back()) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        if let Err(error) = file.append(lines) {
            // Under a limit on the size of files, another file has room.
            if error.kind() == io::ErrorKind::FileTooLarge && !segment.numbers.is_empty() {
                self.file = None;
            }
            return Err(error);
        }
        let length = lines.len() as u64;
        segment.numbers.end = numbers.end;
        segment.length += length;
        segment.is_synced = false;
        self.size += length;
        if !numbers.is_empty() {
            self.file_event_bytes += length;
        }
        Ok(segment.path.clone())
    }

    fn start_segment(&mut self, first: u64) -> io::Result<()> {
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => none.insert(Folder::create(&self.disk, &self.settings.root, &self.manifest)?),
        };
        let path = segment::path(&folder.path, first);
        self.file = Some(self.disk.create(&path)?);
        self.file_event_bytes = 0;
        self.segments.insert(first, Segment { path: path.into(), numbers: first..first, length: 0, is_synced: true });
        Ok(())
    }

    /// Makes the old segment that starts at `first` hold only `events`.
    pub fn replace_segment(&mut self, first: u64, events: &[Numbered]) -> io::Result<()> {
        let Some(segment) = self.segments.get_mut(&first) else { return Ok(()) };
        let length = segment::replace(&*self.disk, &segment.path, events)?;
        self.size = self.size - segment.length + length;
        segment.length = length;
        Ok(())
    }

    pub fn remove_segment(&mut self, first: u64) -> io::Result<()> {
        let Some(segment) = self.segments.get(&first) else { return Ok(()) };
        match self.disk.remove_file(&segment.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        self.size -= segment.length;
        self.segments.remove(&first);
        Ok(())
    }

    pub fn save_manifest(&mut self, manifest: Manifest) -> io::Result<()> {
        if manifest == self.manifest {
            return Ok(());
        }
        if let Some(folder) = &self.folder
            && let Err(error) = folder.save(&manifest)
        {
            if error.kind() == io::ErrorKind::NotFound {
                self.start_afresh();
            }
            return Err(error);
        }
        self.manifest = manifest;
        Ok(())
    }

    /// Someone has deleted the folder. The next write makes another.
    fn start_afresh(&mut self) {
        self.folder = None;
        self.has_backup = false;
        self.segments.clear();
        self.file = None;
        self.size = 0;
        self.has_gap = true;
        self.weight_since_snapshot = self.open.weight();
    }

    /// Makes all that was written outlast a power cut: the events, the manifest, and their names.
    pub fn sync(&mut self) -> io::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        for segment in self.segments.values_mut() {
            if !segment.is_synced {
                self.disk.sync_file(&segment.path)?;
                segment.is_synced = true;
            }
        }
        self.disk.sync_file(&folder.path.join(MANIFEST))?;
        if !self.has_backup {
            self.manifest.save_backup(&*self.disk, &folder.path)?;
            self.has_backup = true;
            // Each folder up to `work.dir` may be as new as this one.
            let work_dir = self.settings.root.parent().unwrap_or(&self.settings.root);
            for parent in folder.path.ancestors().skip(1).take_while(|parent| parent.starts_with(work_dir)) {
                self.disk.sync_folder(parent);
            }
        }
        self.disk.sync_folder(&folder.path);
        Ok(())
    }

    /// Deletes the journal, as every destination has everything.
    pub fn remove(&mut self) -> io::Result<()> {
        self.file = None;
        match self.folder.take() {
            Some(mut folder) => folder.remove(),
            None => Ok(()),
        }
    }
}
