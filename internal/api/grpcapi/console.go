package grpcapi

import (
	"context"
	"crypto/x509"

	"google.golang.org/grpc/metadata"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/signin"
)

func (s *adminService) CreateConsoleLink(
	ctx context.Context, _ *v1.CreateConsoleLinkRequest,
) (*v1.CreateConsoleLinkResponse, error) {
	link := s.Host.ConsoleLink()
	if link == "" {
		return nil, fault.New(fault.Disabled, "the daemon serves no console: "+
			"put `console: {listen: 127.0.0.1:7445}` in its configuration, and restart it")
	}
	c := callOf(ctx)
	credentials := signin.Credentials{
		Authorization: metadata.ValueFromIncomingContext(ctx, client.AuthorizationKey), Local: c.local, User: c.User,
		Unprivileged: hasHeader(ctx, client.UnprivilegedKey),
	}
	if c.certificate != nil {
		credentials.Certificate = c.certificate.Raw
	}
	if !c.Operator {
		credentials.Tenant = c.Tenant
	}
	code, expires, err := s.SignIns.CreateLink(ctx, c.Subject, credentials)
	if err != nil {
		return nil, err
	}
	c.addRecord(audit.Record{Detail: "a sign-in to the console"})
	return &v1.CreateConsoleLinkResponse{Url: link + code, ExpireTime: timestamp(expires)}, nil
}

// ClientForSignIn returns a client whose calls pass the gate as the maker of a sign-in, naming a
// tenant unless that is empty.
func (a *API) ClientForSignIn(credentials signin.Credentials, tenant string) *client.Client {
	sent := metadata.MD{client.AuthorizationKey: credentials.Authorization}
	add := func(wanted bool, key, value string) {
		if wanted {
			sent.Append(key, value)
		}
	}
	add(credentials.Unprivileged, client.UnprivilegedKey, "true")
	add(credentials.User != "", client.UserKey, credentials.User)
	// The maker's tenant is never replaced. The gate refuses a call that names two.
	add(credentials.Tenant != "", client.TenantKey, credentials.Tenant)
	add(tenant != "" && tenant != credentials.Tenant, client.TenantKey, tenant)
	var certificate *x509.Certificate
	if credentials.Certificate != nil {
		certificate = &x509.Certificate{Raw: credentials.Certificate} // The gate parses it.
	}
	forwarded := forwardedCaller(sent.Get, certificate, credentials.Local)
	forwarded.Set(waitsForRateKey, "true")
	return client.New(callerConn{connection: a.inProcess.connection, credentials: forwarded})
}
