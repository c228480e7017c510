//! The backup file, which is a storage format.
//!
//! ```text
//! ringway backup 1\n
//! records
//! end CHECKSUM\n        the XXH3-128 of all before, as 32 hexadecimal digits
//! ```
//!
//! Each record is a RESP array. Most are Redis commands, and running them in order builds the data; every key's begin by
//! deleting or replacing it, and times are absolute. The last `FENCE number` and the last `LIBRARIES code...` give the
//! highest fence of any lock and the function libraries.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

use crate::resp::{OwnedRequest, parse_int};

const MAGIC: &str = "ringway backup ";
const VERSION: u32 = 1;
const TRAILER_BYTES: u64 = "end \n".len() as u64 + 32;

/// Longer than the header, and than the line that gives any length.
const MAX_LINE: u64 = 32;

/// A file can make a fleet run no others.
const COMMANDS: [&str; 22] = [
    "UNLINK",
    "RESTORE",
    "PEXPIREAT",
    "SET",
    "APPEND",
    "RPUSH",
    "SADD",
    "SREM",
    "ZADD",
    "ZREM",
    "ZREMRANGEBYSCORE",
    "HSET",
    "HDEL",
    "HPEXPIREAT",
    "XADD",
    "XDEL",
    "XTRIM",
    "XSETID",
    "XGROUP",
    "XCLAIM",
    "XNACK",
    "XCFGSET",
];

/// Its text follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a ringway backup")]
    NotABackup,
    #[error("it has format {0}, which only a newer ringway can read")]
    Newer(u32),
    #[error("it is cut short: its end is missing")]
    Cut,
    #[error("it is damaged: its content does not match its checksum")]
    Damaged,
    #[error("it is damaged: it has a record that no backup has")]
    BadRecord,
}

pub enum Record {
    Select(u32),
    /// A command on one key of the selected database.
    Write(OwnedRequest),
    Fence(u64),
    Libraries(Vec<Vec<u8>>),
}

/// Writes to a hidden file beside the real one, which only its owner can read and which is removed if this is dropped.
pub struct BackupWriter {
    draft: NamedTempFile,
    path: PathBuf,
    checksum: Xxh3,
}

/// A file whose checksum is right.
pub struct BackupReader {
    records: Take<BufReader<File>>,
    start: u64,
    /// Of the records, in bytes.
    pub length: u64,
    pub checksum: String,
}

impl BackupWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let draft = tempfile::Builder::new().prefix(".ringway-backup-").tempfile_in(directory(path))?;
        let mut writer = Self { draft, path: path.into(), checksum: Xxh3::new() };
        writer.restart()?;
        Ok(writer)
    }

    /// Drops all the records so far.
    pub fn restart(&mut self) -> io::Result<()> {
        self.draft.as_file().set_len(0)?;
        self.draft.rewind()?;
        self.checksum.reset();
        self.append(format!("{MAGIC}{VERSION}\n").as_bytes())
    }

    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        self.checksum.update(records);
        self.draft.write_all(records)
    }

    /// Puts the file in its place, and returns its size.
    pub fn finish(mut self) -> io::Result<u64> {
        self.draft.write_all(format!("end {:032x}\n", self.checksum.digest128()).as_bytes())?;
        self.draft.as_file().sync_all()?;
        let size = self.draft.persist(&self.path)?.metadata()?.len();
        File::open(directory(&self.path))?.sync_all()?;
        Ok(size)
    }
}

impl BackupReader {
    /// Reads the whole file.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
        let header = line(&mut file)?;
        let version =
            str::from_utf8(&header).ok().and_then(|it| it.strip_prefix(MAGIC)?.strip_suffix('\n')?.parse().ok());
        match version {
            Some(VERSION) => {}
            Some(newer) if newer > VERSION => return Err(FileError::Newer(newer)),
            _ => return Err(FileError::NotABackup),
        }
        let start = header.len() as u64;
        let length = file.get_ref().metadata()?.len().checked_sub(start + TRAILER_BYTES).ok_or(FileError::Cut)?;
        let (mut records, mut checksum) = (file.take(length), Xxh3::new());
        checksum.update(&header);
        while let bytes @ [_, ..] = records.fill_buf()? {
            checksum.update(bytes);
            let count = bytes.len();
            records.consume(count);
        }
        let mut trailer = Vec::new();
        records.get_mut().take(TRAILER_BYTES).read_to_end(&mut trailer)?;
        let checksum = format!("{:032x}", checksum.digest128());
        match trailer.strip_prefix(b"end ").and_then(|rest| rest.strip_suffix(b"\n")) {
            Some(stored) if stored == checksum.as_bytes() => {}
            Some(_) => return Err(FileError::Damaged),
            None => return Err(FileError::Cut),
        }
        let mut reader = Self { records, start, length, checksum };
        reader.rewind()?;
        Ok(reader)
    }

    pub fn rewind(&mut self) -> io::Result<()> {
        self.records.get_mut().seek(SeekFrom::Start(self.start))?;
        self.records.set_limit(self.length);
        Ok(())
    }

    /// How many bytes of the records have been read.
    pub fn position(&self) -> u64 {
        self.length - self.records.limit()
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, FileError> {
        if self.records.limit() == 0 {
            return Ok(None);
        }
        let mut arguments = Vec::new();
        for _ in 0..self.count(b'*')? {
            let mut argument = vec![0; self.count(b'$')? + 2];
            self.records.read_exact(&mut argument).map_err(|_| FileError::BadRecord)?;
            argument.truncate(argument.len() - 2);
            arguments.push(argument);
        }
        let number = |text: &[u8]| parse_int(text).and_then(|it| u64::try_from(it).ok()).ok_or(FileError::BadRecord);
        Ok(Some(match arguments.as_slice() {
            [name, db] if name == b"SELECT" => {
                Record::Select(number(db)?.try_into().map_err(|_| FileError::BadRecord)?)
            }
            [name, fence] if name == b"FENCE" => Record::Fence(number(fence)?),
            [name, libraries @ ..] if name == b"LIBRARIES" => Record::Libraries(libraries.into()),
            [name, _, ..] if COMMANDS.iter().any(|it| it.as_bytes() == name) => {
                Record::Write(OwnedRequest::new(arguments))
            }
            _ => return Err(FileError::BadRecord),
        }))
    }

    /// Reads a line such as `$5`. No count exceeds the bytes that are left.
    fn count(&mut self, kind: u8) -> Result<usize, FileError> {
        let line = line(&mut self.records)?;
        let count = line.strip_prefix(&[kind]).and_then(|rest| parse_int(rest.strip_suffix(b"\r\n")?));
        let count =
            count.and_then(|count| u32::try_from(count).ok()).filter(|it| u64::from(*it) <= self.records.limit());
        count.map(|count| count as usize).ok_or(FileError::BadRecord)
    }
}

fn line(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(MAX_LINE).read_until(b'\n', &mut line)?;
    Ok(line)
}

fn directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const RECORDS: &[u8] = b"*2\r\n$6\r\nSELECT\r\n$1\r\n3\r\n*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$2\r\n\r\n\r\n";

    /// How many records a file has, after `damage` was done to it.
    fn read(records: &[u8], damage: impl FnOnce(&mut Vec<u8>)) -> Result<usize, FileError> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("backup");
        let mut writer = BackupWriter::create(&path).unwrap();
        writer.append(b"void").and_then(|()| writer.restart()).and_then(|()| writer.append(records)).unwrap();
        assert!(!path.exists());
        writer.finish().unwrap();
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();
        let mut reader = BackupReader::open(&path)?;
        std::iter::from_fn(|| reader.next_record().transpose()).try_fold(0, |count, record| record.map(|_| count + 1))
    }

    #[test]
    fn a_file_that_is_cut_or_changed_anywhere_is_refused() {
        assert_eq!(read(RECORDS, |_| ()).unwrap(), 2);
        for at in 0..RECORDS.len() + MAGIC.len() + 2 + TRAILER_BYTES as usize {
            assert!(read(RECORDS, |bytes| bytes.truncate(at)).is_err(), "cut at {at}");
            assert!(read(RECORDS, |bytes| bytes[at] ^= 1).is_err(), "changed at {at}");
        }
        assert!(matches!(read(RECORDS, |bytes| bytes[MAGIC.len()] = b'2'), Err(FileError::Newer(2))));
    }

    #[test]
    fn a_right_checksum_does_not_make_any_record_acceptable() {
        for record in [
            "*2\r\n$8\r\nFLUSHALL\r\n$4\r\nSYNC\r\n",
            "*1\r\n$4000000000\r\n",
            "*-1\r\n",
            "*0\r\n",
            "*2\r\n$3\r\nSET\r\n",
        ] {
            assert!(matches!(read(record.as_bytes(), |_| ()), Err(FileError::BadRecord)), "{record}");
        }
    }
}
