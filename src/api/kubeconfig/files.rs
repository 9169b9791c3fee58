//! Reads kubeconfigs and the files they name, and remembers what it read so that a change is noticed.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use kube::config::Kubeconfig;
use ring::digest::{SHA256, digest};

use super::{Cause, parse};

/// Far above any real kubeconfig; stops a device or a disk image given by mistake.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// The files behind one set of credentials, each with a digest of its content, if it had any.
#[derive(Clone, Default)]
pub(super) struct Files(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Files {
    pub(super) fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let content = read(path);
        // A pipe, as in `--tenant-kubeconfig <(...)`, can be read only once.
        if path.is_file() || content.is_err() {
            self.0.push((path.to_owned(), fingerprint(&content)));
        }
        content
    }

    /// Compares contents: a mounted Secret changes by a swapped symlink, whatever the times say.
    pub(super) fn changed(&self) -> bool {
        self.0.iter().any(|(path, seen)| fingerprint(&read(path)) != *seen)
    }

    /// Parses one kubeconfig, and makes the paths in it independent of the working directory.
    ///
    /// kube's `Kubeconfig::read_from` resolves paths only in a file that it reads and parses itself. It refuses
    /// repeated keys, takes an empty path for the directory, has no size limit, and panics on UTF-16 that is cut short.
    pub(super) fn kubeconfig(&mut self, path: &Path) -> Result<Kubeconfig, Cause> {
        let mut config = parse::kubeconfig(&self.read(path).map_err(Cause::Read)?)?;
        let path = std::path::absolute(path).map_err(Cause::Read)?;
        let anchor = |file: &mut Option<String>| {
            *file = present(file.take()).map(|file| path.with_file_name(file).to_string_lossy().into_owned());
        };
        for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
            anchor(&mut cluster.certificate_authority);
        }
        for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
            anchor(&mut user.client_certificate);
            anchor(&mut user.client_key);
            anchor(&mut user.token_file);
            // A bare command is looked up on PATH.
            if let Some(exec) = &mut user.exec
                && exec.command.as_ref().is_some_and(|command| command.contains('/'))
            {
                anchor(&mut exec.command);
            }
        }
        config.current_context = present(config.current_context);
        Ok(config)
    }
}

/// To `kubectl`, an empty string is a field that is not set.
pub(super) fn present(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut content)? as u64 == MAX_FILE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}

fn fingerprint(content: &io::Result<Vec<u8>>) -> Option<Vec<u8>> {
    content.as_ref().ok().map(|content| digest(&SHA256, content).as_ref().to_vec())
}
