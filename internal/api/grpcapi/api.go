// Package grpcapi owns the gRPC API: who may call what, the translation between
// messages and the daemon's own types, and the record of each call. Protobuf
// types go no further in.
//
// Every call passes the gate (gate.go), which identifies its caller (identify.go),
// checks the method's access rule (methods.go), reads the request within the
// tenant's budget (receive.go, stream.go), takes a slot (bounds.go) and records
// how the call ended (outcome.go). The model's tools call back in through the
// same gate (inprocess.go), and a call for another replica's session is sent on
// to that replica (forward.go). The other files are the services' handlers, and
// the conversions that they share.
package grpcapi

import (
	"context"
	"crypto/tls"
	"io"
	"math"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/auth/oidc"
	"github.com/skilld/skilld/internal/api/codec"
	"github.com/skilld/skilld/internal/api/toolapi"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/daemon/telemetry"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/run/runner"
	"github.com/skilld/skilld/internal/run/session"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/skillstore"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/secret"
	"github.com/skilld/skilld/internal/store/signin"
	"github.com/skilld/skilld/internal/store/workspace"
	"github.com/skilld/skilld/internal/team"
)

const (
	maxRequestBytes = 64 << 20
	// maxHealthCheckBytes is for the one method that takes no credentials.
	maxHealthCheckBytes = 4 << 10
	// defaultResponseBytes leaves a margin below gRPC's default of 4 MiB.
	defaultResponseBytes = 4<<20 - 64<<10

	streamWindowBytes     = 2 << 20
	connectionWindowBytes = 16 << 20
	bufferBytes           = 256 << 10
	streamsPerConnection  = 1024
	maxMetadataBytes      = 64 << 10
	handshakeLimit        = 20 * time.Second
)

// Host is the daemon as a whole, which the API reports on and maintains.
type Host interface {
	// Status says whether a tenant's runs can be served.
	Status(ctx context.Context, tenant string) Status
	// Replicas returns this replica and then the others, or nothing for a daemon that has none.
	Replicas(ctx context.Context) []Replica
	// Verify returns a line for each problem in the store.
	Verify(ctx context.Context) ([]string, error)
	Collect(ctx context.Context) (freedBytes int64, err error)
	// Backup writes a tar archive of the data folder, and returns a line for each problem in that.
	Backup(ctx context.Context, to io.Writer) (problems []string, err error)
	// ConsoleLink returns the URL to which a sign-in's code is appended, or "" if there is no console.
	ConsoleLink() string
}

// Parts are what the API serves. All but Replicas are required.
type Parts struct {
	// Policy is asked for each call, so that a reload applies.
	Policy func() *policy.Policy
	// Image is the one that runs get by default.
	Image string

	Runner     *runner.Runner
	Catalog    *catalog.Catalog
	Queue      *admission.Queue
	Pool       *sandbox.Pool
	Skills     *skillstore.Store
	Workspaces *workspace.Store
	Sessions   *session.Manager
	Secrets    *secret.Store
	Audit      *audit.Log
	Runs       *runs.Store
	Tokens     *auth.Tokens
	SignIns    *signin.Store
	Team       *team.Manager
	Issuers    *oidc.Verifier
	Replicas   *replica.Group
	Host       Host
	Health     *health.Server

	Telemetry *telemetry.Telemetry
	Log       *zap.Logger
}

// API serves the same services on any number of servers.
type API struct {
	Parts
	// lifetime ends when the daemon stops, and all calls in progress with it.
	lifetime context.Context
	endCalls context.CancelCauseFunc
	// watches ends sooner, and with it the calls that would never end by themselves.
	watches    context.Context
	endWatches context.CancelCauseFunc
	handlers   sync.WaitGroup
	inProcess  inProcess
	inProgress tenantCalls
}

// New returns an API, which must be closed.
func New(parts Parts) (*API, error) {
	lifetime, end := context.WithCancelCause(context.Background())
	a := &API{Parts: parts, lifetime: lifetime, endCalls: end}
	a.watches, a.endWatches = context.WithCancelCause(context.Background())
	return a, a.startInProcess()
}

// NewServer returns a server with every service. Without secure, it speaks plain HTTP/2.
func (a *API) NewServer(trust Trust, secure *tls.Config) *grpc.Server {
	streams := uint32(streamsPerConnection)
	if trust.forwards() {
		// All tenants share such a connection, so a limit on it would let one hold up the others. The gate
		// bounds each tenant's calls.
		streams = math.MaxUint32
	}
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec.Proto()),
		// The gate reads every other method's messages itself.
		grpc.MaxRecvMsgSize(maxHealthCheckBytes),
		grpc.MaxConcurrentStreams(streams),
		grpc.MaxHeaderListSize(maxMetadataBytes),
		grpc.ConnectionTimeout(handshakeLimit),
		grpc.StaticStreamWindowSize(streamWindowBytes),
		grpc.StaticConnWindowSize(connectionWindowBytes),
		grpc.ReadBufferSize(bufferBytes),
		grpc.WriteBufferSize(bufferBytes),
		// Pings find a caller that vanished without closing, and so end its run.
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time: 30 * time.Second, Timeout: 20 * time.Second, MaxConnectionIdle: time.Hour,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
		// A worker keeps its grown stack from call to call. When both are busy, a call gets a new goroutine.
		grpc.NumStreamWorkers(2),
	}
	if secure != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(secure)))
	}
	g := &gate{API: a, Server: grpc.NewServer(options...), trust: trust}
	v1.RegisterSkillServiceServer(g, &skillService{API: a})
	v1.RegisterWorkspaceServiceServer(g, &workspaceService{API: a})
	v1.RegisterSessionServiceServer(g, &sessionService{API: a})
	v1.RegisterContentServiceServer(g, &contentService{API: a})
	v1.RegisterRecordServiceServer(g, &recordService{API: a})
	v1.RegisterAdminServiceServer(g, &adminService{API: a})
	v1.RegisterTeamServiceServer(g, &teamService{API: a})
	v1.RegisterStatusServiceServer(g, &statusService{API: a})
	v1.RegisterToolServiceServer(g, &toolapi.Service{ClientFor: a.clientFor})
	grpc_health_v1.RegisterHealthServer(g, a.Health)
	reflection.Register(g)
	return g.Server
}

// EndCalls ends the calls in progress, and refuses new ones.
func (a *API) EndCalls() {
	a.endCalls(fault.New(fault.ShuttingDown, "the daemon is stopping: try again once it is back"))
}

// EndWatches ends the calls that would never end by themselves, such as WatchSkills, so that their callers
// reconnect to another replica.
func (a *API) EndWatches() {
	a.endWatches(fault.New(fault.ShuttingDown, "this replica is stopping: call again, and another will answer"))
}

// Close waits for the handlers. Stop the servers first.
func (a *API) Close() {
	a.EndCalls()
	a.inProcess.close()
	a.handlers.Wait()
}
