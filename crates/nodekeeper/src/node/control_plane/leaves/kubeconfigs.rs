//! Reads the users of a kubeconfig, and finds the one that the file is there for.

use std::path::{Path, PathBuf};

use nodekeeper_core::Result;
use nodekeeper_core::control_plane::manifest::ContainerId;
use nodekeeper_core::control_plane::origin::{self, MainUser, Origin};
use nodekeeper_core::control_plane::usage::Usage;
use nodekeeper_core::node::kubeconfig::{self, Blob, Kubeconfig, NamedUser, User};
use nodekeeper_crypto::pki;

use super::Leaves;
use super::content::{Content, InKubeconfig, Source};
use crate::host::unreadable_as_absent;

/// The current context of a kubeconfig that the control plane uses.
pub struct KubeconfigFile {
    pub name: String,
    pub path: PathBuf,
    /// Its CA's path, if it names one, is as the node has it.
    pub context: Kubeconfig,
    /// Its server is this cluster's, to judge by the file and by its current user.
    pub is_for_this_cluster: bool,
    pub readers: Vec<ContainerId>,
}

struct FoundUser {
    listed: NamedUser,
    /// `None` for a user without a certificate.
    content: Option<Result<Content>>,
    is_from_cluster_ca: bool,
}

impl Leaves<'_> {
    /// Adds each user that has a certificate. `seen_at` is where the file's reader sees it.
    pub(super) fn add_kubeconfig(&mut self, usage: &Usage, seen_at: &Path) -> Result<()> {
        let files = &self.host.files;
        let metadata = unreadable_as_absent(files.target(&usage.path))?;
        let text = files.read_required(&usage.path, kubeconfig::MAX_BYTES)?;
        let context = match Kubeconfig::parse(seen_at, text.expose()) {
            Ok(context) => Some(context),
            Err(why) if usage.kubeadm.is_some() => return Err(why),
            Err(_) => None,
        };
        let mut users = Vec::new();
        for (user, listed) in kubeconfig::users(seen_at, text.expose())?.into_iter().enumerate() {
            users.push(self.read_user(
                usage,
                listed,
                InKubeconfig { user, metadata: metadata.clone() },
            ));
        }
        let described: Vec<origin::User> = users.iter().map(FoundUser::describe).collect();
        let main = origin::main_user(usage, &described);
        let is_for_this_cluster = origin::is_for_this_cluster(usage, &described, main);
        let name = self.name_for(usage);

        for (index, user) in users.into_iter().enumerate() {
            self.add_user(usage, &name, index, user, main);
        }
        if let Some(mut context) = context {
            context.ca = context.ca.map(|ca| self.on_node(usage, &ca));
            let (path, readers) = (usage.path.clone(), Vec::from_iter(usage.reader));
            self.add_context(KubeconfigFile { name, path, context, is_for_this_cluster, readers });
        }
        Ok(())
    }

    fn read_user(&self, usage: &Usage, listed: NamedUser, kubeconfig: InKubeconfig) -> FoundUser {
        let content = match &listed.login {
            Ok(User::Certificate { certificate, key }) => {
                let source = Source {
                    certificate: self.on_node(usage, certificate),
                    key: Some(self.on_node(usage, key)),
                    kubeconfig: Some(kubeconfig),
                };
                Some(Content::read(self.host, &usage.path, source))
            }
            Ok(User::Token(_) | User::Other) => None,
            Err(why) => Some(Err(why.clone())),
        };
        let is_from_cluster_ca = match &content {
            Some(Ok(content)) => pki::issuer_in(&content.chain(), &self.cluster_cas).is_some(),
            Some(Err(_)) | None => false,
        };
        FoundUser { listed, content, is_from_cluster_ca }
    }

    fn add_user(
        &mut self,
        usage: &Usage,
        file_name: &str,
        index: usize,
        user: FoundUser,
        main: Option<MainUser>,
    ) {
        let Some(content) = user.content else { return };
        // The certificate step looks after kubelet's own, and client-go reads that file again.
        let is_kubelets = content
            .as_ref()
            .is_ok_and(|one| one.user.is_none() && one.leaf.info().node_name().is_some());
        if is_kubelets && usage.kubeadm.is_none() {
            return;
        }
        let mut leaf = self.new_leaf(usage, content);
        match main {
            Some(main) if main.index == index => {
                leaf.name = file_name.to_owned();
                leaf.origin = main.origin;
            }
            _ => {
                leaf.name = format!("{file_name}:{}", user.listed.name);
                leaf.origin = Origin::Other;
                leaf.kubeadm_uses.clear();
            }
        }
        if leaf.content.is_err() {
            leaf.place.user = Some(index);
        }
        let reader = if user.listed.is_in_use { usage.reader } else { None };
        self.add(leaf, reader, &usage.role);
    }

    fn add_context(&mut self, mut file: KubeconfigFile) {
        let target = self.follow(&file.path);
        match self.kubeconfigs.iter().position(|known| self.follow(&known.path) == target) {
            Some(known) => self.kubeconfigs[known].readers.append(&mut file.readers),
            None => self.kubeconfigs.push(file),
        }
    }

    /// A file that a kubeconfig names is where the kubeconfig's reader sees it.
    fn on_node(&self, usage: &Usage, blob: &Blob) -> Blob {
        match (blob, usage.reader) {
            (Blob::File(path), Some(id)) => Blob::File(id.among(&self.usages.pods).on_node(path)),
            _ => blob.clone(),
        }
    }
}

impl FoundUser {
    fn describe(&self) -> origin::User<'_> {
        let subject = match &self.content {
            Some(Ok(content)) => Some(&content.leaf.info().subject),
            Some(Err(_)) | None => None,
        };
        origin::User {
            name: &self.listed.name,
            is_current: self.listed.is_in_use,
            subject,
            is_from_cluster_ca: self.is_from_cluster_ca,
        }
    }
}
