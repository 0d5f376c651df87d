//! EFS volumes. The operator mounts each file system on the node, and tells the agent where.

#[cfg(target_os = "linux")]
pub(crate) mod bind_mounts;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use stowline_model::spec::{ContainerSpec, TaskSpec, VolumeSource};

use crate::Error;

/// The node's EFS paths, by `FILE_SYSTEM` or `FILE_SYSTEM/ACCESS_POINT`. An access point never falls back to
/// its file system, which would show the task more than it may see.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Paths(pub BTreeMap<String, PathBuf>);

/// One volume's directory, as a mapped path and the names below it.
struct VolumePath<'a> {
    volume: &'a str,
    base: &'a Path,
    below: Vec<&'a OsStr>,
}

/// Reads `FILE_SYSTEM[/ACCESS_POINT]=PATH`.
pub fn parse_mapping(text: &str) -> Result<(String, PathBuf), &'static str> {
    const FORM: &str = "write FILE_SYSTEM[/ACCESS_POINT]=PATH, such as fs-0123abcd=/mnt/shared";
    let (key, path) = text.split_once('=').ok_or(FORM)?;
    let (key, path) = (key.trim(), Path::new(path.trim()));
    let is_id =
        |id: &str| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !key.splitn(2, '/').all(is_id) {
        return Err(FORM);
    }
    path.is_absolute().then(|| (key.to_owned(), path.to_owned())).ok_or("the path must be absolute")
}

impl Paths {
    /// Returns why one of the container's volumes cannot be had, as far as is known without looking at the
    /// disk.
    pub fn check(&self, task: &TaskSpec, container: &ContainerSpec) -> Result<(), String> {
        self.places(task, container).map(drop)
    }

    fn places<'a>(
        &'a self,
        task: &'a TaskSpec,
        container: &ContainerSpec,
    ) -> Result<Vec<VolumePath<'a>>, String> {
        let mut places = Vec::new();
        for volume in task
            .volumes
            .iter()
            .filter(|volume| container.mounts.iter().any(|mount| mount.volume == volume.name))
        {
            let VolumeSource::Efs { file_system, access_point, root_directory } = &volume.source else {
                continue;
            };
            let (volume, mut key) = (&*volume.name, file_system.clone());
            key.extend(access_point.iter().map(|point| format!("/{point}")));
            let base = self.0.get(&key).ok_or_else(|| {
                format!("EFS volume {volume} has no path on this node; start its agent with --efs {key}=PATH")
            })?;
            let below: Vec<_> = root_directory.split('/').filter(|name| !["", "."].contains(name)).collect();
            let descends =
                |name| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            if !below.iter().all(descends) {
                return Err(format!("rootDirectory {root_directory} of EFS volume {volume} may not hold .."));
            }
            // An access point's path may lie inside another mapped path, whose tasks can change it.
            let within = self.0.values().filter_map(|outer| Some((outer, base.strip_prefix(outer).ok()?)));
            let (base, inner) =
                within.min_by_key(|(outer, _)| outer.components().count()).unwrap_or((base, Path::new("")));
            let below = inner.iter().chain(below.into_iter().map(OsStr::new)).collect();
            places.push(VolumePath { volume, base, below });
        }
        Ok(places)
    }

    /// Returns the directory of each EFS volume that the container mounts. It is never made, since data meant
    /// for a file system that is not mounted would land on the node's disk. Links below the mapped path are
    /// refused, since any task with the volume can make one that leads out of it.
    pub(crate) async fn find(
        &self,
        task: &TaskSpec,
        container: &ContainerSpec,
    ) -> Result<BTreeMap<String, String>, Error> {
        let mut found = BTreeMap::new();
        for VolumePath { volume, base, below } in self.places(task, container).map_err(Error::Unsupported)? {
            let mut path = base.to_owned();
            let (mut entry, mut below) = (tokio::fs::metadata(&path).await, below.into_iter());
            loop {
                let problem = match (entry, below.next()) {
                    (Ok(found), None) if found.is_dir() => break,
                    (Ok(found), Some(name)) if found.is_dir() => {
                        path.push(name);
                        entry = tokio::fs::symlink_metadata(&path).await;
                        continue;
                    }
                    (Ok(found), _) if found.is_symlink() => {
                        "rootDirectory may not pass through a link".to_owned()
                    }
                    (Ok(_), _) => "it is not a directory".to_owned(),
                    (Err(error), _) => error.to_string(),
                };
                return Err(Error::Refused(format!(
                    "cannot use {} for EFS volume {volume}: {problem}",
                    path.display()
                )));
            }
            found.insert(volume.to_owned(), path.to_string_lossy().into_owned());
        }
        Ok(found)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_root_directory_stays_inside_its_mapped_path() {
        let base = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(base.path().join("a/b")).unwrap();
        std::fs::write(base.path().join("file"), "").unwrap();
        std::os::unix::fs::symlink(base.path().parent().unwrap(), base.path().join("out")).unwrap();
        let mapped = [("fs-1", ""), ("fs-1/fsap-a", "a"), ("fs-1/fsap-out", "out")];
        let paths = Paths(mapped.map(|(key, below)| (key.to_owned(), base.path().join(below))).into());
        let find = async |access_point: Option<&str>, root: &str| {
            let source = json!({"file_system": "fs-1", "access_point": access_point, "root_directory": root});
            let task: TaskSpec = serde_json::from_value(json!({
                "volumes": [{"name": "data", "source": {"efs": source}}],
                "containers": [{"mounts": [{"volume": "data", "path": "/data", "read_only": false}]}],
            }))
            .unwrap();
            paths.find(&task, &task.containers[0]).await.map(|found| PathBuf::from(&found["data"]))
        };
        assert_eq!(find(None, "/").await, Ok(base.path().to_owned()));
        assert_eq!(find(None, "//a/./b/").await, Ok(base.path().join("a/b")));
        assert_eq!(find(Some("fsap-a"), "/b").await, Ok(base.path().join("a/b")));
        for (access_point, root, words) in [
            (Some("fsap-out"), "/", "through a link"),
            (None, "/a/../..", "may not hold .."),
            (None, "/out", "through a link"),
            (None, "/out/x", "through a link"),
            (None, "/file", "not a directory"),
            (None, "/absent", "No such file"),
            (Some("fsap-2"), "/", "--efs fs-1/fsap-2=PATH"),
        ] {
            let error = find(access_point, root).await.unwrap_err().to_string();
            assert!(error.contains(words), "{root}: {error}");
        }
    }

    #[test]
    fn a_mapping_is_one_or_two_ids_and_an_absolute_path() {
        assert_eq!(parse_mapping(" fs-1/fsap-2 = /a=b"), Ok(("fs-1/fsap-2".to_owned(), "/a=b".into())));
        for text in ["fs-1", "=/a", "fs-1/=/a", "a/b/c=/a", "fs-1=a", "fs-1="] {
            assert!(parse_mapping(text).is_err(), "{text}");
        }
    }
}
