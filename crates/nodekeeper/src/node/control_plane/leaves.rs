//! Reads each certificate that is served or presented once, however many pods and paths lead to it.

mod content;

use std::path::{Path, PathBuf};

use nodekeeper_core::Result;
use nodekeeper_core::control_plane::inventory::{Reader, Reload, name_by_path};
use nodekeeper_core::control_plane::manifest::ContainerId;
use nodekeeper_core::control_plane::origin::{self, Origin};
use nodekeeper_core::control_plane::usage::{KubeadmUse, Role, Usage, Usages};
use nodekeeper_core::node::kubeconfig::{self, Blob, Kubeconfig, NamedUser, User};

pub use self::content::Content;
use self::content::Source;
pub(super) use self::content::read_certificates_as_go;
use crate::host::{Host, unreadable_as_absent};
use crate::node::kubeconfig::read_certificates;

pub struct LeafFile {
    pub name: String,
    /// The PEM file or the kubeconfig.
    pub path: PathBuf,
    pub is_in_kubeconfig: bool,
    pub origin: Origin,
    /// One file may serve as several of kubeadm's certificates.
    pub kubeadm_uses: Vec<KubeadmUse>,
    pub readers: Vec<Reader>,
    /// If the API server serves it to clients that ask by name, those names.
    pub sni_names: Option<Vec<String>>,
    pub content: Result<Content>,
    place: Place,
}

/// Tells one certificate from another: the file that holds it, and in a kubeconfig the user.
#[derive(Clone, PartialEq)]
struct Place {
    file: PathBuf,
    user: Option<usize>,
}

/// The current context of a kubeconfig that the control plane uses.
pub struct KubeconfigFile {
    pub name: String,
    pub path: PathBuf,
    /// Its CA's path, if it names one, is as the node has it.
    pub context: Kubeconfig,
    /// It is one of kubeadm's or has one of kubeadm's users, so its server is this cluster's.
    pub is_for_this_cluster: bool,
    pub readers: Vec<ContainerId>,
}

pub struct Leaves<'a> {
    host: &'a Host,
    usages: &'a Usages,
    pub leaves: Vec<LeafFile>,
    pub kubeconfigs: Vec<KubeconfigFile>,
    /// The files of unknown purpose that have turned out to hold CAs.
    pub ca_files: Vec<&'a Usage>,
}

impl<'a> Leaves<'a> {
    pub fn read(host: &'a Host, usages: &'a Usages) -> Self {
        let mut found = Self {
            host,
            usages,
            leaves: Vec::new(),
            kubeconfigs: Vec::new(),
            ca_files: Vec::new(),
        };
        for usage in &usages.files {
            match &usage.role {
                Role::Pair { key } | Role::Sni { key, .. } => found.add_pem(usage, Some(key)),
                Role::Unknown if holds_a_ca(host, &usage.path) => found.ca_files.push(usage),
                Role::Unknown => found.add_pem(usage, None),
                Role::Kubeconfig { seen_at } => {
                    if let Err(why) = found.add_kubeconfig(usage, seen_at) {
                        found.add(found.new_leaf(usage, Err(why)), usage.reader, &usage.role);
                    }
                }
            }
        }
        found
    }

    /// The leaf that is used as the certificate which kubeadm calls `name`.
    pub fn used_as(&self, name: &str) -> Option<&LeafFile> {
        self.leaves.iter().find(|file| file.kubeadm_uses.iter().any(|one| one.leaf.name == name))
    }

    fn add_pem(&mut self, usage: &Usage, key: Option<&PathBuf>) {
        let source = Source {
            certificate: Blob::File(usage.path.clone()),
            key: key.cloned().map(Blob::File),
            kubeconfig: None,
        };
        let mut leaf = self.new_leaf(usage, Content::read(self.host, &usage.path, source));
        if let Role::Sni { names, .. } = &usage.role {
            leaf.sni_names = Some(names.clone());
        }
        self.add(leaf, usage.reader, &usage.role);
    }

    /// Adds each user that has a certificate.
    fn add_kubeconfig(&mut self, usage: &Usage, seen_at: &Path) -> Result<()> {
        let files = &self.host.files;
        let metadata = unreadable_as_absent(files.target(&usage.path))?;
        let text = files.read_required(&usage.path, kubeconfig::MAX_BYTES)?;
        let context = match Kubeconfig::parse(seen_at, text.expose()) {
            Ok(context) => Some(context),
            Err(why) if usage.kubeadm.is_some() => return Err(why),
            Err(_) => None,
        };
        let name = self.name_for(usage);
        let users = kubeconfig::users(seen_at, text.expose())?;
        let mut contents = Vec::new();
        for (index, user) in users.iter().enumerate() {
            let kubeconfig = content::InKubeconfig { user: index, metadata: metadata.clone() };
            contents.push(self.read_user(usage, user, kubeconfig));
        }
        let main = main_user(usage, &users, &contents);

        for (index, (user, content)) in users.iter().zip(contents).enumerate() {
            let Some(content) = content else { continue };
            let mut leaf = self.new_leaf(usage, content);
            match &main {
                Some(main) if main.index == index => {
                    leaf.name.clone_from(&name);
                    leaf.origin = main.origin;
                }
                _ => {
                    leaf.name = format!("{name}:{}", user.name);
                    leaf.origin = Origin::Other;
                    leaf.kubeadm_uses.clear();
                }
            }
            if leaf.content.is_err() {
                leaf.place.user = Some(index);
            }
            let reader = if user.is_in_use { usage.reader } else { None };
            self.add(leaf, reader, &usage.role);
        }
        if let Some(context) = context {
            let has_kubeadms_user = main.is_some_and(|main| main.origin == Origin::Kubeadm);
            self.add_context(usage, name, context, usage.kubeadm.is_some() || has_kubeadms_user);
        }
        Ok(())
    }

    /// `None` for a user without a certificate.
    fn read_user(
        &self,
        usage: &Usage,
        user: &NamedUser,
        kubeconfig: content::InKubeconfig,
    ) -> Option<Result<Content>> {
        let (certificate, key) = match &user.login {
            Ok(User::Certificate { certificate, key }) => (certificate, key),
            Ok(User::Token(_) | User::Other) => return None,
            Err(why) => return Some(Err(why.clone())),
        };
        let source = Source {
            certificate: self.on_node(usage, certificate),
            key: Some(self.on_node(usage, key)),
            kubeconfig: Some(kubeconfig),
        };
        Some(Content::read(self.host, &usage.path, source))
    }

    fn add_context(
        &mut self,
        usage: &Usage,
        name: String,
        mut context: Kubeconfig,
        is_for_this_cluster: bool,
    ) {
        let target = self.follow(&usage.path);
        if let Some(index) =
            self.kubeconfigs.iter().position(|one| self.follow(&one.path) == target)
        {
            self.kubeconfigs[index].readers.extend(usage.reader);
            return;
        }
        context.ca = context.ca.map(|ca| self.on_node(usage, &ca));
        let path = usage.path.clone();
        self.kubeconfigs.push(KubeconfigFile {
            name,
            path,
            context,
            is_for_this_cluster,
            readers: Vec::from_iter(usage.reader),
        });
    }

    /// A file that a kubeconfig names is where the kubeconfig's reader sees it.
    fn on_node(&self, usage: &Usage, blob: &Blob) -> Blob {
        match (blob, usage.reader) {
            (Blob::File(path), Some(id)) => Blob::File(id.among(&self.usages.pods).on_node(path)),
            _ => blob.clone(),
        }
    }

    fn follow(&self, path: &Path) -> PathBuf {
        self.host.files.follow(path).unwrap_or_else(|_| path.to_owned())
    }

    fn name_for(&self, usage: &Usage) -> String {
        match &usage.kubeadm {
            Some(used_as) => used_as.leaf.name.to_owned(),
            None => {
                name_by_path(&usage.path, |name| self.leaves.iter().any(|one| one.name == name))
            }
        }
    }

    fn new_leaf(&self, usage: &Usage, content: Result<Content>) -> LeafFile {
        let place = match &content {
            Ok(content) => Place { file: self.follow(&content.file), user: content.form.user() },
            Err(_) => Place { file: self.follow(&usage.path), user: None },
        };
        LeafFile {
            name: self.name_for(usage),
            path: usage.path.clone(),
            is_in_kubeconfig: matches!(usage.role, Role::Kubeconfig { .. }),
            origin: if usage.kubeadm.is_some() { Origin::Kubeadm } else { Origin::Other },
            kubeadm_uses: Vec::from_iter(usage.kubeadm.clone()),
            readers: Vec::new(),
            sni_names: None,
            content,
            place,
        }
    }

    /// Adds `leaf`, or else adds its uses to the entry that the same certificate has already.
    fn add(&mut self, mut leaf: LeafFile, reader: Option<ContainerId>, role: &Role) {
        let reader = reader.map(|container| {
            let is_embedded = leaf.place.user.is_some();
            let file = leaf.content.as_ref().map_or(&leaf.path, |content| &content.file);
            let reload = Reload::of(container.among(&self.usages.pods), role, file, is_embedded);
            Reader { container, reload }
        });
        let Some(known) = self.leaves.iter_mut().find(|known| known.place == leaf.place) else {
            leaf.readers.extend(reader);
            self.leaves.push(leaf);
            return;
        };
        known.kubeadm_uses.append(&mut leaf.kubeadm_uses);
        if known.sni_names.is_none() {
            known.sni_names = leaf.sni_names;
        }
        if let Some(reader) = reader
            && !known.readers.iter().any(|known| known.container == reader.container)
        {
            known.readers.push(reader);
        }
    }
}

fn main_user(
    usage: &Usage,
    users: &[NamedUser],
    contents: &[Option<Result<Content>>],
) -> Option<origin::MainUser> {
    let mut candidates = Vec::new();
    for (user, content) in users.iter().zip(contents) {
        let subject = match content {
            Some(Ok(content)) => Some(&content.leaf.info().subject),
            Some(Err(_)) | None => None,
        };
        candidates.push(origin::User { name: &user.name, is_current: user.is_in_use, subject });
    }
    origin::main_user(usage.kubeadm.as_ref().map(|used_as| used_as.leaf), &candidates)
}

fn holds_a_ca(host: &Host, path: &Path) -> bool {
    let certificates = read_certificates(host, &Blob::File(path.to_owned()));
    certificates.is_ok_and(|all| all.first().is_some_and(|first| first.is_ca()))
}
