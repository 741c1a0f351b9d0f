// Package client is the Go client of the skilld daemon. It owns finding and
// dialling the daemon, credentials, and the streaming calls.
//
// Every error that comes from a call is a [*fault.Error], so callers test for
// a reason with errors.Is. Errors of the caller's own readers, writers and
// callbacks come back as they were.
package client

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/metadata"

	"github.com/skilld/skilld/fault"
	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

// The keys of the gRPC metadata that the daemon reads.
const (
	// AuthorizationKey carries "Bearer " and a token.
	AuthorizationKey = "authorization"
	// TenantKey names the tenant for which the operator acts.
	TenantKey = "skilld-tenant"
	// UserKey confines a call to one end user's sessions, workspaces and records.
	UserKey = "skilld-user"
	// UnprivilegedKey, set to "true", gives up the operator's and the admin's rights.
	UnprivilegedKey = "skilld-unprivileged"
)

// BackupProblemsKey is in the trailer of a Backup whose archive is whole, but lacks files that the
// store has lost or has damaged ones. Its value is the number of problems.
const BackupProblemsKey = "skilld-backup-problems"

const (
	// maxResponseBytes is above the 64 MiB that a request may ask a response to fill.
	maxResponseBytes = 80 << 20
	// Fixed windows keep a stream of files flowing from its first byte; gRPC's
	// own begin at 64 KiB and grow by probing.
	streamWindowBytes     = 8 << 20
	connectionWindowBytes = 32 << 20
	bufferBytes           = 256 << 10
)

// Options says where the daemon is and who calls it. The zero value reaches
// this user's daemon on this host.
type Options struct {
	// Address is unix:///PATH or HOST:PORT. Default: $SKILLD_ADDR, else the
	// socket of this user's daemon, else SystemAddress if only that exists.
	// The client looks again at each attempt, until it has reached a daemon.
	Address string
	// Token is a bearer token. Default: $SKILLD_TOKEN.
	Token string
	// Tenant is the tenant for which the operator acts. Default: "default".
	Tenant string
	// User confines every call to one end user, as ForUser does for one call. Default: none.
	User string
	// CAFile holds the PEM certificates that vouch for a daemon on TCP.
	// Default: the system's.
	CAFile string
	// CertFile and KeyFile hold a client certificate and its key, in PEM.
	// KeyFile may be left out when CertFile has both.
	CertFile, KeyFile string
	// Plaintext uses TCP without TLS, so that the token travels in the clear.
	Plaintext bool
	// DialOptions are applied last, and so win over the client's own.
	DialOptions []grpc.DialOption
}

// Client calls one daemon, and is safe for concurrent use. The comments in the
// API's .proto files describe each call.
type Client struct {
	Skills     skilldv1.SkillServiceClient
	Workspaces skilldv1.WorkspaceServiceClient
	Sessions   skilldv1.SessionServiceClient
	Content    skilldv1.ContentServiceClient
	Records    skilldv1.RecordServiceClient
	Admin      skilldv1.AdminServiceClient
	Team       skilldv1.TeamServiceClient
	Status     skilldv1.StatusServiceClient
	Tools      skilldv1.ToolServiceClient

	dialled *grpc.ClientConn
}

// Dial returns a client, which connects at its first call and again whenever
// the connection is lost. While there is no daemon, calls fail at once with
// fault.DaemonUnreachable.
func Dial(options Options) (*Client, error) {
	address := cmp.Or(options.Address, os.Getenv("SKILLD_ADDR"))
	route, err := options.route(address)
	if err != nil {
		return nil, err
	}
	identity, err := options.identity()
	if err != nil {
		return nil, err
	}
	dialOptions := append(route.options,
		grpc.WithDisableServiceConfig(),
		grpc.WithStaticStreamWindowSize(streamWindowBytes),
		grpc.WithStaticConnWindowSize(connectionWindowBytes),
		grpc.WithReadBufferSize(bufferBytes),
		grpc.WithWriteBufferSize(bufferBytes),
		// By default gRPC would leave a restarted daemon alone for up to two minutes.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay:  50 * time.Millisecond,
				Multiplier: 1.6,
				Jitter:     0.2,
				MaxDelay:   time.Second,
			},
			MinConnectTimeout: 10 * time.Second,
		}))
	dialled, err := grpc.NewClient(route.target, append(dialOptions, options.DialOptions...)...)
	if err != nil {
		return nil, fault.New(fault.InvalidArgument, "cannot use the address %q: %v", address, err)
	}
	client := newClient(&conn{inner: dialled, address: route.address, identity: identity})
	client.dialled = dialled
	return client, nil
}

// New returns a client on a connection that the caller has set up, credentials
// included, and still owns.
func New(connection grpc.ClientConnInterface) *Client {
	return newClient(&conn{inner: connection})
}

func newClient(c *conn) *Client {
	return &Client{
		Skills:     skilldv1.NewSkillServiceClient(c),
		Workspaces: skilldv1.NewWorkspaceServiceClient(c),
		Sessions:   skilldv1.NewSessionServiceClient(c),
		Content:    skilldv1.NewContentServiceClient(c),
		Records:    skilldv1.NewRecordServiceClient(c),
		Admin:      skilldv1.NewAdminServiceClient(c),
		Team:       skilldv1.NewTeamServiceClient(c),
		Status:     skilldv1.NewStatusServiceClient(c),
		Tools:      skilldv1.NewToolServiceClient(c),
	}
}

// Close ends the connection that Dial made, and the calls on it.
func (c *Client) Close() error {
	if c.dialled == nil {
		return nil
	}
	return c.dialled.Close()
}

// Unprivileged returns a context whose calls have neither the operator's nor an
// admin's rights, on the local socket too. Use it for calls that a model chose.
func Unprivileged(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, UnprivilegedKey, "true")
}

// ForUser returns a context whose calls are confined to one end user's sessions, workspaces and
// records, with at most the scopes read and run. It wins over Options.User. The calls fail if the
// name is empty or malformed, or if ctx or the token is already another user's.
func ForUser(ctx context.Context, user string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, UserKey, sendable(user))
}

// unfit reports whether a character cannot pass unchanged through gRPC's metadata.
func unfit(r rune) bool { return r <= ' ' || r > '~' }

// sendable turns a name that gRPC cannot carry into one that the daemon refuses, and explains.
func sendable(user string) string {
	if strings.ContainsFunc(user, unfit) {
		return ","
	}
	return user
}

// identity returns the metadata pairs that go with every call.
func (o Options) identity() ([]string, error) {
	var pairs []string
	// A token that was read from a file ends in a newline.
	if token := strings.TrimSpace(cmp.Or(o.Token, os.Getenv("SKILLD_TOKEN"))); token != "" {
		if strings.ContainsFunc(token, unfit) {
			return nil, fault.New(fault.InvalidArgument,
				"the token holds a space or a character that no token has: "+
					"give it exactly as `skillctl token create` printed it")
		}
		pairs = append(pairs, AuthorizationKey, "Bearer "+token)
	}
	if strings.ContainsFunc(o.Tenant, unfit) {
		return nil, fault.New(fault.InvalidArgument, "%q is no tenant's name: give one from the daemon's configuration",
			o.Tenant)
	}
	if o.Tenant != "" {
		pairs = append(pairs, TenantKey, o.Tenant)
	}
	if o.User != "" {
		pairs = append(pairs, UserKey, sendable(o.User))
	}
	return pairs, nil
}
