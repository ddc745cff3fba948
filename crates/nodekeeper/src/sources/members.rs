//! Which files an asset's source holds, and where each of them goes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nodekeeper_core::assets::{MAX_FILE_BYTES, MAX_SET_BYTES, MAX_SET_FILES, names};
use nodekeeper_core::config::{Asset, Target};
use nodekeeper_core::{Problem, Reason, Result, Secret, requirements};
use nodekeeper_net::aws::Aws;

use crate::host::Host;
use crate::host::assets::{Glob, Stamp};

/// By the path that each is installed at.
pub type Members = BTreeMap<PathBuf, Member>;

pub struct Member {
    /// The object's key, or the local file.
    pub source: String,
    pub body: Body,
}

pub enum Body {
    Read(Secret),
    Remote { bucket: String, listed_etag: Option<String> },
}

/// A local file, and its stamp if it exists.
type Stamped = (PathBuf, Option<Stamp>);

/// A local source as it is now. Taking one reads no file, so every run does.
#[derive(PartialEq)]
pub struct LocalListing {
    /// Each file, by where it goes.
    pub files: Result<Vec<(PathBuf, Stamped)>>,
    pub watch: Vec<PathBuf>,
}

impl LocalListing {
    pub fn take(host: &Host, asset: &Asset, source: &Path) -> Self {
        let stamped = |file: PathBuf| {
            let stamp = host.metadata(&host.follow(&file)).as_ref().map(Stamp::of);
            (file, stamp)
        };
        let mut watch = Vec::new();
        let files = match &asset.target {
            Target::File(path) => {
                watch.push(source.to_owned());
                Ok(vec![(path.to_path_buf(), stamped(source.to_owned()))])
            }
            Target::Dir(dir) => Glob::split(&source.to_string_lossy(), &['*', '?', '['])
                .and_then(|(base, glob)| host.glob(Path::new(base), &glob, dir))
                .and_then(|matches| {
                    watch = matches.dirs;
                    let mut files = Vec::new();
                    for (file, name) in matches.files {
                        let path = names::place(dir, &name, asset.decrypt())?;
                        // A set that is decrypted in place also matches its own output.
                        if path != file {
                            files.push((path, stamped(file)));
                        }
                    }
                    Ok(files)
                }),
        };
        Self { files: files.map_err(|problem| problem.about(source.display())), watch }
    }

    pub fn read(&self, host: &Host, asset: &Asset) -> Result<Members> {
        let about = |problem: Problem| problem.about(&asset.from.source);
        let (mut members, mut total) = (Members::new(), 0);
        for (path, (file, _)) in names::arrange(self.files.clone()?).map_err(about)? {
            let stored = host.read_required(&file, MAX_FILE_BYTES)?;
            total += stored.expose().len() as u64;
            within_limit(total).map_err(about)?;
            let source = file.to_string_lossy().into_owned();
            members.insert(path, Member { source, body: Body::Read(stored) });
        }
        Ok(members)
    }
}

/// A set's key is a prefix, with or without its last slash, or a pattern with `*`.
pub async fn in_bucket(aws: &Aws, asset: &Asset, bucket: &str, key: &str) -> Result<Members> {
    let member = |source, listed_etag| Member {
        source,
        body: Body::Remote { bucket: bucket.to_owned(), listed_etag },
    };
    let dir = match &asset.target {
        Target::File(path) => return Ok([(path.to_path_buf(), member(key.into(), None))].into()),
        Target::Dir(dir) => dir,
    };
    let about = |problem: Problem| problem.about(&asset.from.source);
    let (base, glob) = Glob::split(key, &['*']).map_err(about)?;
    let (prefix, _) = requirements::listing(key);
    let (mut members, mut total) = (Vec::new(), 0u64);
    for object in aws.list(bucket, &prefix, MAX_SET_FILES).await? {
        let name = object.key.strip_prefix(&prefix).unwrap_or(&object.key);
        if base == key || glob.matches(name) {
            total = total.saturating_add(object.size);
            let path = names::place(dir, name, asset.decrypt()).map_err(about)?;
            members.push((path, member(object.key, object.etag)));
        }
    }
    within_limit(total).and_then(|()| names::arrange(members)).map_err(about)
}

pub fn within_limit(set_bytes: u64) -> Result<()> {
    if set_bytes <= MAX_SET_BYTES as u64 {
        return Ok(());
    }
    let message = format!("its files add up to more than the limit of {MAX_SET_BYTES} bytes");
    Err(Problem::new(Reason::LimitExceeded, message, "split it into several sets"))
}
