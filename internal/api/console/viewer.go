package console

import (
	"net/http"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// Viewer is the signed-in user of one request.
type Viewer struct {
	// Client has the user's rights, and its calls are recorded under the user's name.
	Client *client.Client
	// For returns a Client that names a tenant, unless that is empty.
	For    func(tenant string) *client.Client
	Caller *v1.Caller
	// Base is the path, with a slash at each end, under which the pages are for this sign-in. It is half
	// of the sign-in's secret, so it must not be sent to another origin.
	Base string
}

type viewerKey struct{}

// ViewerOf returns the user of a request that Options.Pages got. That request's path has lost its Base.
func ViewerOf(r *http.Request) *Viewer { return r.Context().Value(viewerKey{}).(*Viewer) }
