//! Every reason a condition or warning can give. The names are interface: add, never rename.

use serde::{Deserialize, Serialize};

/// What it takes for a reason to go away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryClass {
    /// Nothing is wrong.
    NotNeeded,
    /// Trying again may be enough.
    Retry,
    /// Someone has to change something. `apply` stops early; the daemon retries slowly.
    Operator,
}

/// Defines [`Reason`] from lines of the form `Variant = "name", RetryClass;`.
macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $retry_class:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Reason {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
            /// A reason from a later version, met in a reply from its daemon.
            #[serde(other, rename = "unknown")]
            Unknown,
        }

        impl Reason {
            pub const ALL: &[Reason] = &[$(Reason::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Reason::$variant => $name,)*
                    Reason::Unknown => "unknown",
                }
            }

            pub fn retry_class(self) -> RetryClass {
                match self {
                    $(Reason::$variant => RetryClass::$retry_class,)*
                    Reason::Unknown => RetryClass::Retry,
                }
            }
        }
    };
}

reasons! {
    // All is well.
    Identified = "identified", NotNeeded;
    NameSet = "name-set", NotNeeded;
    UpToDate = "up-to-date", NotNeeded;
    NoAssets = "no-assets", NotNeeded;
    CertificateValid = "certificate-valid", NotNeeded;
    CertificateNotManaged = "certificate-not-managed", NotNeeded;
    KubeletHeard = "kubelet-heard", NotNeeded;
    KubeletNotWatched = "kubelet-not-watched", NotNeeded;
    NoControlPlane = "no-control-plane", NotNeeded;
    InstanceVerified = "instance-verified", NotNeeded;
    /// Only in `apply --dry-run`.
    WouldChange = "would-change", NotNeeded;

    // Waiting.
    Starting = "starting", Retry;
    WaitingForStep = "waiting-for-step", Retry;
    Fetching = "fetching", Retry;
    NotJoined = "not-joined", Operator;
    WaitingForService = "waiting-for-service", Retry;
    WaitingForCluster = "waiting-for-cluster", Retry;
    InitLockTaken = "init-lock-taken", Retry;
    InitLockUnchecked = "init-lock-unchecked", Operator;
    InitAbandoned = "init-abandoned", Operator;
    FilesInTheWay = "files-in-the-way", Operator;
    KubeadmFailed = "kubeadm-failed", Retry;
    JoinNotRunning = "join-not-running", Operator;
    NodeReset = "node-reset", Operator;
    EtcdMemberInTheWay = "etcd-member-in-the-way", Retry;
    EtcdNoQuorum = "etcd-no-quorum", Retry;
    EtcdUnchecked = "etcd-unchecked", Retry;

    // The agent and the host.
    ConfigInvalid = "config-invalid", Operator;
    ConfigSuspect = "config-suspect", Operator;
    AgentRunning = "agent-running", Operator;
    AgentNotRunning = "agent-not-running", Operator;
    KubeletRunning = "kubelet-running", Operator;
    KubeletNotRunning = "kubelet-not-running", Operator;
    CloudConfigMissing = "cloud-config-missing", Operator;
    CloudConfigUnusable = "cloud-config-unusable", Operator;
    StateUnreadable = "state-unreadable", Operator;
    FileUnreadable = "file-unreadable", Operator;
    FileUnwritable = "file-unwritable", Operator;
    DiskFull = "disk-full", Retry;
    DiskReadOnly = "disk-read-only", Operator;
    DiskUnresponsive = "disk-unresponsive", Retry;
    FileBeingWritten = "file-being-written", Retry;
    LimitExceeded = "limit-exceeded", Operator;
    KeepsChanging = "keeps-changing", Operator;
    WatchUnavailable = "watch-unavailable", Operator;
    HealthBindFailed = "health-bind-failed", Operator;
    SystemctlFailed = "systemctl-failed", Retry;
    UnitNotInstalled = "unit-not-installed", Operator;

    // The layers of any request.
    DnsFailed = "dns-failed", Retry;
    ConnectFailed = "connect-failed", Retry;
    ProxyFailed = "proxy-failed", Retry;
    TlsFailed = "tls-failed", Retry;
    TlsUnchecked = "tls-unchecked", Retry;
    RequestTimedOut = "request-timed-out", Retry;
    BadReply = "bad-reply", Retry;
    ServiceUnavailable = "service-unavailable", Retry;
    Throttled = "throttled", Retry;
    ClockSkew = "clock-skew", Retry;

    // IMDS and credentials.
    ImdsUnreachable = "imds-unreachable", Retry;
    ImdsHopLimit = "imds-hop-limit", Retry;
    ImdsDisabled = "imds-disabled", Operator;
    NoInstanceProfile = "no-instance-profile", Retry;
    CredentialsRejected = "credentials-rejected", Retry;
    CredentialsUnavailable = "credentials-unavailable", Operator;
    AssumeRoleDenied = "assume-role-denied", Operator;
    AwsVariablesUnused = "aws-variables-unused", Operator;

    // S3 and KMS.
    S3AccessDenied = "s3-access-denied", Operator;
    S3NoSuchBucket = "s3-no-such-bucket", Operator;
    S3NoSuchObject = "s3-no-such-object", Operator;
    S3WrongRegion = "s3-wrong-region", Operator;
    KmsAccessDenied = "kms-access-denied", Operator;
    KmsInvalidCiphertext = "kms-invalid-ciphertext", Operator;
    KmsWrongKey = "kms-wrong-key", Operator;
    KmsKeyUnusable = "kms-key-unusable", Operator;

    // Parameter Store and Secrets Manager.
    ParameterAccessDenied = "parameter-access-denied", Operator;
    ParameterNotFound = "parameter-not-found", Operator;
    SecretAccessDenied = "secret-access-denied", Operator;
    SecretNotFound = "secret-not-found", Operator;
    SecretFieldUnusable = "secret-field-unusable", Operator;

    // Assets.
    SourceMissing = "source-missing", Operator;
    SourceEmpty = "source-empty", Operator;
    SetEmpty = "set-empty", Operator;
    UnsafeName = "unsafe-name", Operator;
    PathConflict = "path-conflict", Operator;
    UnknownOwner = "unknown-owner", Operator;
    CiphertextMalformed = "ciphertext-malformed", Operator;
    EnvelopeInvalid = "envelope-invalid", Operator;
    ChecksumMismatch = "checksum-mismatch", Operator;
    PemInvalid = "pem-invalid", Operator;
    KeyMismatch = "key-mismatch", Operator;
    AssetNotInstalled = "asset-not-installed", Operator;
    AssetOverridden = "asset-overridden", Operator;
    AssetNotYetValid = "asset-not-yet-valid", Operator;
    AssetExpiring = "asset-expiring", Operator;
    AssetExpired = "asset-expired", Operator;

    // Names.
    NameInvalid = "name-invalid", Operator;
    NameTooLong = "name-too-long", Operator;
    NameAdopted = "name-adopted", Operator;
    NamePinned = "name-pinned", Operator;
    NameMismatch = "name-mismatch", Operator;
    HostnameNotSet = "hostname-not-set", Operator;
    ForeignCredentials = "foreign-credentials", Operator;
    ProviderIdMismatch = "provider-id-mismatch", Operator;
    NodeUninitialized = "node-uninitialized", Operator;
    NodeNotRegistered = "node-not-registered", Operator;
    NodeIpMissing = "node-ip-missing", Operator;
    KubeletFlagsMissing = "kubelet-flags-missing", Operator;
    KubeletConfigUnreadable = "kubelet-config-unreadable", Operator;

    // From the container runtime to the cluster.
    RuntimeUnreachable = "runtime-unreachable", Operator;
    KubeletUnhealthy = "kubelet-unhealthy", Operator;
    StaticPodMissing = "static-pod-missing", Operator;
    StaticPodDown = "static-pod-down", Operator;
    EtcdMemberDown = "etcd-member-down", Operator;
    EtcdMemberRemoved = "etcd-member-removed", Operator;
    ApiServerDown = "api-server-down", Operator;
    TwoClusters = "two-clusters", Operator;
    LeaseStale = "lease-stale", Operator;
    NodeNotReady = "node-not-ready", Operator;
    ServingCertificatePending = "serving-certificate-pending", Operator;
    ServingCertificateOldCa = "serving-certificate-old-ca", Operator;
    ServingCertificateExpired = "serving-certificate-expired", Operator;

    // Kubelet's client certificate.
    KubeconfigInvalid = "kubeconfig-invalid", Operator;
    CertificateUnusable = "certificate-unusable", Operator;
    CertificateExpired = "certificate-expired", Operator;
    CertificateOverdue = "certificate-overdue", Operator;
    CsrPending = "csr-pending", Retry;
    CsrNotApproved = "csr-not-approved", Retry;
    CsrHeld = "csr-held", Retry;
    CsrUnsigned = "csr-unsigned", Retry;
    CsrDenied = "csr-denied", Operator;
    CsrDeleted = "csr-deleted", Operator;
    CsrFailed = "csr-failed", Operator;
    ApiUnauthorized = "api-unauthorized", Operator;
    ApiForbidden = "api-forbidden", Operator;
    IssuedCertificateInvalid = "issued-certificate-invalid", Operator;
    RenewalNotPermitted = "renewal-not-permitted", Operator;
    RenewalGainsNothing = "renewal-gains-nothing", Operator;
    NoRecoveryCredential = "no-recovery-credential", Operator;
    RecoveryCredentialInvalid = "recovery-credential-invalid", Operator;
    CaExpiring = "ca-expiring", Operator;
    CaExpired = "ca-expired", Operator;
    KubeletTrustDiffers = "kubelet-trust-differs", Operator;
    KubeletRestartNeeded = "kubelet-restart-needed", Operator;

    // The control plane's certificates.
    ControlPlaneCertificateExpiring = "control-plane-certificate-expiring", Operator;
    ControlPlaneCertificateExpired = "control-plane-certificate-expired", Operator;
    ControlPlaneCertificateUnusable = "control-plane-certificate-unusable", Operator;
    ControlPlaneUntrusted = "control-plane-untrusted", Operator;
    ControlPlaneUnchecked = "control-plane-unchecked", Operator;
    ControlPlaneNotRenewable = "control-plane-not-renewable", Operator;
    ControlPlaneRestartNeeded = "control-plane-restart-needed", Operator;
    ControlPlaneRestarting = "control-plane-restarting", Retry;
    ControlPlaneRestartFailed = "control-plane-restart-failed", Operator;
    ControlPlaneWaitingForTurn = "control-plane-waiting-for-turn", Retry;
    ClusterInfoNotUpdated = "cluster-info-not-updated", Retry;
    SharedPkiRefused = "shared-pki-refused", Operator;
    CaRotationWaiting = "ca-rotation-waiting", Retry;
    DroppedCaStillTrusted = "dropped-ca-still-trusted", Retry;
    KubeadmRunning = "kubeadm-running", Retry;

    // Instance identity.
    RequestMalformed = "request-malformed", Operator;
    RequestAbandoned = "request-abandoned", NotNeeded;
    NodeReplaced = "node-replaced", NotNeeded;
    ProofMalformed = "proof-malformed", Operator;
    ProofStale = "proof-stale", Operator;
    ProofRejected = "proof-rejected", Operator;
    CallerNotAllowed = "caller-not-allowed", Operator;
    InstanceNotVisible = "instance-not-visible", Retry;
    InstanceIncomplete = "instance-incomplete", Retry;
    InstanceNotAllowed = "instance-not-allowed", Operator;
    NameNotAllowed = "name-not-allowed", Operator;
    NodeReady = "node-ready", Retry;
    NodeTerminating = "node-terminating", Retry;
    Ec2AccessDenied = "ec2-access-denied", Operator;
    WriteRefused = "write-refused", Operator;
    RegionDiffers = "region-differs", Operator;
    TicketTooPowerful = "ticket-too-powerful", Operator;
    AlreadyJoined = "already-joined", Operator;
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}
