package grpcapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"runtime/debug"
	"time"

	"google.golang.org/grpc"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/codec"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/store/audit"
)

// gate checks every call of one server before its handler runs. It wraps the
// handlers themselves, because an interceptor would see a unary call only after
// the daemon had read up to 64 MiB from a stranger.
type gate struct {
	*API
	*grpc.Server
	trust Trust
}

// call is one RPC, from its arrival to its audit record.
type call struct {
	auth.Identity
	id string
	// action is the method's name, without its service.
	method, action string
	rule           rule
	bound          bound
	tenantPolicy   *policy.Tenant
	// hasToken means that one of the daemon's own tokens decided the identity.
	hasToken bool
	// local and certificate are what decided it without a token, for the tools to pass on.
	local       bool
	certificate *x509.Certificate
	// allTenants means an operator who named no tenant, and so sees them all.
	allTenants bool

	// skill and source are those that the request named, for the record of a refusal.
	skill, source string
	// records say what the handler did. They go to the audit log when the call ends.
	records []audit.Record
	// runID is set once the runner has a record of its own.
	runID string
	// forwarded means that another replica has served the call, and so written its records.
	forwarded bool
	// deadline is the caller's, or zero. The call's context does not show it, since a call may outlive its caller.
	deadline time.Time
	// outliveCaller lets the call go on after its caller has gone.
	outliveCaller func()
	cancel        context.CancelCauseFunc
	// slot releases the last slot that the call took.
	slot     func()
	releases []func()
}

type callKey struct{}

// callOf returns the call that the gate let through.
func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// onEnd has release called when the call is over.
func (c *call) onEnd(release func()) { c.releases = append(c.releases, release) }

// endWith ends the call when ctx does, for the same cause.
func (c *call) endWith(ctx context.Context) {
	stop := context.AfterFunc(ctx, func() { c.cancel(context.Cause(ctx)) })
	c.onEnd(func() { stop() })
}

func (c *call) addRecord(record audit.Record) { c.records = append(c.records, record) }

// listedTenant returns the tenant to filter a list by. For an operator who named no tenant it returns
// everyone, which is the value that means "all tenants" to the store in question.
func (c *call) listedTenant(everyone string) string {
	if c.allTenants {
		return everyone
	}
	return c.Tenant
}

// RegisterService implements grpc.ServiceRegistrar.
func (g *gate) RegisterService(service *grpc.ServiceDesc, implementation any) {
	gated := grpc.ServiceDesc{ServiceName: service.ServiceName, HandlerType: service.HandlerType, Metadata: service.Metadata}
	for _, method := range service.Methods {
		method.Handler = g.unary("/"+service.ServiceName+"/"+method.MethodName, method.Handler)
		gated.Methods = append(gated.Methods, method)
	}
	for _, stream := range service.Streams {
		stream.Handler = g.stream("/"+service.ServiceName+"/"+stream.StreamName, stream)
		gated.Streams = append(gated.Streams, stream)
	}
	g.Server.RegisterService(&gated, implementation)
}

func (g *gate) unary(method string, handler grpc.MethodHandler) grpc.MethodHandler {
	if ruleFor(method).access == anyone {
		return handler
	}
	return func(service any, ctx context.Context, _ func(any) error, _ grpc.UnaryServerInterceptor) (response any, err error) {
		err = g.serve(ctx, method, func(ctx context.Context, c *call) (err error) {
			var forwarded codec.Encoded
			receive := func(request any) error {
				if err := g.receiveUnary(ctx, c, request); err != nil {
					return err
				}
				return g.route(ctx, c, request, relayUnary(&forwarded))
			}
			if response, err = handler(service, ctx, receive, nil); errors.Is(err, errForwarded) {
				response, err = &forwarded, nil
			}
			if err == nil {
				// Encoding can cost more than the handler, so it is done while the call holds its slot.
				response, err = codec.Encode(response)
			}
			return err
		})
		return response, err
	}
}

// serve takes one call through the steps that all calls share, in order.
func (g *gate) serve(ctx context.Context, method string, handle func(context.Context, *call) error) error {
	growStack()
	if g.trust == TrustReplica {
		release, err := g.acceptForwarded(ctx)
		if err != nil {
			return err
		}
		defer release()
	}
	began := time.Now()
	ctx = g.Telemetry.StartCall(ctx, method)
	c := &call{id: rand.Text(), method: method, action: path.Base(method), rule: ruleFor(method), bound: boundOf(method)}
	defer func() {
		c.releaseSlot()
		for _, release := range c.releases {
			release()
		}
	}()
	ctx, err := g.admit(ctx, c)
	if err == nil {
		err = recovering(func() error { return handle(context.WithValue(ctx, callKey{}, c), c) })
	}
	var failure *fault.Error
	if err != nil {
		failure = toFault(ctx, err, c.id)
	}
	g.audit(c, failure)
	took := time.Since(began)
	g.log(ctx, c, failure, took)
	g.Telemetry.EndCall(ctx, c.summary(method, failure, took))
	if failure != nil {
		return toStatus(failure)
	}
	return nil
}

// admit decides whether a call may begin, before any of its request is read.
func (g *gate) admit(ctx context.Context, c *call) (context.Context, error) {
	if c.rule.access == 0 {
		return ctx, fault.New(fault.ScopeMissing, "nobody may call %s: it has no access rule", c.action)
	}
	if c.bound.span == 0 {
		return ctx, fault.New(fault.ScopeMissing, "nobody may call %s: it has no bound", c.action)
	}
	if g.lifetime.Err() != nil {
		return ctx, context.Cause(g.lifetime)
	}
	term := g.Replicas.Term()
	stale := cmp.Or(context.Cause(term), g.Team.Refresh(ctx))
	ctx, err := g.authenticate(g.callContext(ctx, c), c)
	if err != nil {
		return ctx, err
	}
	// If the policy could not be refreshed, it may still hold a grant that was removed, so the call is
	// refused. The operator's oversight calls go on, since they are how such an outage is diagnosed.
	if stale != nil && !c.isOversight() {
		return ctx, stale
	}
	// A replica that loses its membership loses its locks too, so the call must end with it.
	if g.Replicas != nil && term.Err() == nil {
		c.endWith(term)
	}
	if g.trust != trustInProcess && isEndless(c.method) {
		c.endWith(g.watches)
	}
	// The call is tracked before its tenant is looked up, so that removing the tenant cannot miss it.
	// Operator-only calls are not tracked, or RemoveTenant would wait for itself.
	if c.rule.access != operatorOnly {
		g.inProgress.track(c)
	}
	if err := g.authorize(c); err != nil {
		return ctx, err
	}
	release, err := g.Queue.BeginCall(c.Tenant)
	if err != nil {
		return ctx, err
	}
	c.onEnd(release)
	// A forwarded call has counted against the rate where it arrived.
	if g.trust == TrustReplica || c.isOversight() || c.Operator && c.Tenant == policy.SharedOwner {
		return ctx, nil
	}
	return ctx, g.waitForRate(ctx, c.Tenant)
}

// callContext returns a context that ends with the daemon, and with the caller's
// unless the handler calls outliveCaller.
func (g *gate) callContext(caller context.Context, c *call) context.Context {
	c.deadline, _ = caller.Deadline()
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(caller))
	unbind := context.AfterFunc(g.lifetime, func() { cancel(context.Cause(g.lifetime)) })
	stop := context.AfterFunc(caller, func() { cancel(context.Cause(caller)) })
	c.outliveCaller, c.cancel = func() { stop() }, cancel
	c.onEnd(func() {
		unbind()
		stop()
		cancel(nil)
	})
	return ctx
}

// recovering keeps one call's panic from ending every tenant's runs.
func recovering(handle func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return handle()
}
