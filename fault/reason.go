package fault

// Reason names a kind of refusal. Released reasons never change their meaning,
// and new ones may appear, so treat an unknown one by its gRPC code.
type Reason string

func (r Reason) Error() string { return string(r) }

// Reasons with the gRPC code INVALID_ARGUMENT: the same request will never succeed.
const (
	// InvalidArgument means that a field of the request is missing or malformed.
	InvalidArgument Reason = "INVALID_ARGUMENT"
	// InvalidPath means that a path is absolute, leaves its tree or clashes with another.
	InvalidPath Reason = "INVALID_PATH"
	// InvalidSkill means that a SKILL.md is missing or cannot be read.
	InvalidSkill Reason = "INVALID_SKILL"
	// InvalidSource means that a source is not spelled in a known way, or is not what its spelling says.
	InvalidSource Reason = "INVALID_SOURCE"
	// ChoiceNeeded means that several skills or scripts fit; the message lists them.
	ChoiceNeeded Reason = "CHOICE_NEEDED"
	// TooLarge means that an input is past a fixed limit on size or count.
	TooLarge Reason = "TOO_LARGE"
)

// Reasons with the gRPC code NOT_FOUND. What belongs to another tenant is not found either.
const (
	SkillNotFound     Reason = "SKILL_NOT_FOUND"
	VersionNotFound   Reason = "VERSION_NOT_FOUND"
	ScriptNotFound    Reason = "SCRIPT_NOT_FOUND"
	FileNotFound      Reason = "FILE_NOT_FOUND"
	ContentNotFound   Reason = "CONTENT_NOT_FOUND"
	SourceNotFound    Reason = "SOURCE_NOT_FOUND"
	RefNotFound       Reason = "REF_NOT_FOUND"
	WorkspaceNotFound Reason = "WORKSPACE_NOT_FOUND"
	RunNotFound       Reason = "RUN_NOT_FOUND"
	TenantNotFound    Reason = "TENANT_NOT_FOUND"
	TokenNotFound     Reason = "TOKEN_NOT_FOUND"
	SecretNotFound    Reason = "SECRET_NOT_FOUND"
	GrantNotFound     Reason = "GRANT_NOT_FOUND"
	NeedNotFound      Reason = "NEED_NOT_FOUND"
	SessionNotFound   Reason = "SESSION_NOT_FOUND"
	ProcessNotFound   Reason = "PROCESS_NOT_FOUND"
)

// Reasons with the gRPC code ALREADY_EXISTS.
const (
	// NameTaken means that a skill from another source has that name.
	NameTaken Reason = "NAME_TAKEN"
	// RequestIDReused means that a request id came again, and its first result cannot serve as the answer.
	RequestIDReused Reason = "REQUEST_ID_REUSED"
)

// Unauthenticated has the gRPC code UNAUTHENTICATED: credentials are missing, unknown, expired or revoked.
const Unauthenticated Reason = "UNAUTHENTICATED"

// Reasons with the gRPC code PERMISSION_DENIED.
const (
	// ScopeMissing means that the caller's token does not allow this call.
	ScopeMissing Reason = "SCOPE_MISSING"
	// OverCeiling means that a run asked for more than policy allows; the detail "limit" names it.
	OverCeiling Reason = "OVER_CEILING"
	// PolicyDenied means that the tenant's policy or the skill's grant forbids this.
	PolicyDenied Reason = "POLICY_DENIED"
	// SourceNotAllowed means that the source is not among the tenant's sources.
	SourceNotAllowed Reason = "SOURCE_NOT_ALLOWED"
	// AddressNotAllowed means that a host resolves to a non-public address.
	AddressNotAllowed Reason = "ADDRESS_NOT_ALLOWED"
	// SourceAccessDenied means that the source's host refused the daemon.
	SourceAccessDenied Reason = "SOURCE_ACCESS_DENIED"
)

// Reasons with the gRPC code FAILED_PRECONDITION: something must be changed first.
const (
	// ReviewPending means that the version waits for an operator's approval.
	ReviewPending Reason = "REVIEW_PENDING"
	// ReadOnlySkill means that the skill is shared or served from a folder, so the caller cannot change it.
	ReadOnlySkill Reason = "READ_ONLY_SKILL"
	// DigestMismatch means that bytes do not have the digest that was stated for them.
	DigestMismatch Reason = "DIGEST_MISMATCH"
	// SecretMissing means that a grant names a secret that the operator has not set.
	SecretMissing Reason = "SECRET_MISSING"
	// ImageMissing means that the engine does not have the run's image.
	ImageMissing Reason = "IMAGE_MISSING"
	// SandboxUnsupported means that the host cannot enforce a limit, or lacks a runtime or privilege.
	SandboxUnsupported Reason = "SANDBOX_UNSUPPORTED"
	// BuildFailed means that the skill's dependencies could not be installed.
	BuildFailed Reason = "BUILD_FAILED"
	// InvalidConfig means that the configuration file has an error.
	InvalidConfig Reason = "INVALID_CONFIG"
	// Disabled means that the operator has turned this feature off.
	Disabled Reason = "DISABLED"
	// WorkspaceChanged means that the workspace does not have the revision that the request stated.
	WorkspaceChanged Reason = "WORKSPACE_CHANGED"
	// PortClosed means that nothing in the session listens on that port.
	PortClosed Reason = "PORT_CLOSED"
)

// Reasons with the gRPC code RESOURCE_EXHAUSTED.
const (
	// QueueFull means that too many calls already wait.
	QueueFull Reason = "QUEUE_FULL"
	// QueueTimeout means that the call waited too long for a slot.
	QueueTimeout Reason = "QUEUE_TIMEOUT"
	// RateLimited means that the tenant is past its request rate, or the
	// daemon past a remote host's. For a source, the detail "host" names that host.
	RateLimited Reason = "RATE_LIMITED"
	// QuotaExceeded means that the tenant or workspace is past its stored bytes.
	QuotaExceeded Reason = "QUOTA_EXCEEDED"
	// DiskFull means that the daemon's data folder has no room.
	DiskFull Reason = "DISK_FULL"
)

// Reasons with the gRPC code UNAVAILABLE. No script has started, so a retry is safe.
const (
	// DaemonUnreachable means that the client found no daemon at its address.
	DaemonUnreachable Reason = "DAEMON_UNREACHABLE"
	// EngineUnavailable means that the container engine does not answer.
	EngineUnavailable Reason = "ENGINE_UNAVAILABLE"
	// SourceUnreachable means that the source's host does not answer, or answers with a fault.
	SourceUnreachable Reason = "SOURCE_UNREACHABLE"
	// IssuerUnreachable means that a token cannot be checked, since its issuer's keys cannot be fetched.
	IssuerUnreachable Reason = "ISSUER_UNREACHABLE"
	// StoreUnavailable means that the daemon's shared database or bucket does not answer, or refuses it.
	StoreUnavailable Reason = "STORE_UNAVAILABLE"
	// ShuttingDown means that the daemon is stopping.
	ShuttingDown Reason = "SHUTTING_DOWN"
)

// Reasons with the gRPC code DEADLINE_EXCEEDED.
const (
	// SourceTimeout means that a fetch took longer than its limit.
	SourceTimeout Reason = "SOURCE_TIMEOUT"
	// DeadlineExceeded means that the call's own deadline passed.
	DeadlineExceeded Reason = "DEADLINE_EXCEEDED"
)

// Cancelled has the gRPC code CANCELLED: the caller gave up.
const Cancelled Reason = "CANCELLED"

// RunLost has the gRPC code ABORTED: skilld lost a run whose script may have
// started, so only the caller can decide whether to run it again.
const RunLost Reason = "RUN_LOST"

// StoreCorrupt has the gRPC code DATA_LOSS: stored bytes are missing or damaged.
const StoreCorrupt Reason = "STORE_CORRUPT"

// Internal has the gRPC code INTERNAL: skilld broke, and its log has the cause.
const Internal Reason = "INTERNAL"
