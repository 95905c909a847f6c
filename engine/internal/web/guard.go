package web

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/merge"
)

// contentPolicy lets the console load only its own files, and turn no text into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// guard stands in front of every route. Probes need no token, and come under any name.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		if strings.HasPrefix(r.URL.Path, icebergRoot+"/") { // Its protocol has its own form of error.
			if err := s.admit(r); err != nil {
				failAsCatalog(w, err)
			} else {
				next.ServeHTTP(w, r)
			}
		} else if allowed := methodsOf(r.URL.Path); !slices.Contains(allowed, r.Method) {
			h.Set("Allow", strings.Join(allowed, ", "))
			fail(w, refusal{http.StatusMethodNotAllowed, "the API only reads", "use " + allowed[0]})
		} else if err := s.admit(r); err != nil && r.URL.Path != "/healthz" && r.URL.Path != "/readyz" {
			fail(w, err)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// methodsOf returns those that a path takes. None changes a table or a flow.
func methodsOf(path string) []string {
	switch {
	case path == sqlPath:
		return []string{http.MethodGet, http.MethodHead, http.MethodPost}
	case strings.HasPrefix(path, operationsPath+"/"):
		return []string{http.MethodGet, http.MethodHead, http.MethodDelete}
	default:
		return []string{http.MethodGet, http.MethodHead}
	}
}

func (s *Server) admit(r *http.Request) error {
	site := r.Header.Get("Sec-Fetch-Site")
	switch {
	case !s.answersTo(r.Host):
		return refusal{
			http.StatusForbidden, "the daemon does not answer to this host name",
			"use localhost or an IP address, or add the name to hosts under listen",
		}
	case (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document":
		return refusal{http.StatusForbidden, "a page of another site may only link here", "open the address itself"}
	case s.needsToken(r) && !s.hasToken(r):
		return refusal{http.StatusUnauthorized, "the token is missing or wrong",
			"send Authorization: Bearer TOKEN, with what `varve token` prints; in a browser, " +
				"open what `varve token --url` prints"}
	default:
		return nil
	}
}

// needsToken reports whether a request could show anything of the pipeline. The console's own files
// show nothing, and take the token from a sign-in link. The metrics have no rows, and are open on loopback.
func (s *Server) needsToken(r *http.Request) bool {
	if r.URL.Path == "/metrics" {
		return !s.loopback
	}
	_, err := fs.Stat(static, path.Join("static", r.URL.Path))
	return err != nil
}

// answersTo refuses a name that a stranger's page could have pointed at this machine. An address cannot be one.
func (s *Server) answersTo(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	own, _, _ := net.SplitHostPort(s.Address)
	return err == nil || host != "" &&
		slices.ContainsFunc(append([]string{"localhost", own}, s.Hosts...), func(name string) bool {
			return strings.EqualFold(name, strings.TrimSuffix(host, "."))
		})
}

func (s *Server) hasToken(r *http.Request) bool {
	_, given, basic := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); !basic &&
		strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(token)
	}
	a := sha256.Sum256([]byte(given))
	b := sha256.Sum256([]byte(s.Token))
	return s.Token != "" && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

// refusal is an error with its status.
type refusal struct {
	status       int
	message, fix string
}

func (r refusal) Error() string { return fault.Text(r.message, r.fix) }

func (r refusal) Hint() string { return r.fix }

func statusOf(err error) int {
	switch refused, ok := errors.AsType[refusal](err); {
	case ok:
		return refused.status
	case errors.Is(err, merge.ErrNoTable):
		return http.StatusNotFound
	case fault.IsUsage(err):
		return http.StatusBadRequest
	case fault.IsTransient(err) || errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}

func fail(w http.ResponseWriter, err error) {
	status := statusOf(err)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="Varve", charset="UTF-8"`)
	}
	message, fix := fault.Split(err)
	message = inAPITerms(message)
	fix = inAPITerms(fix)
	reply(w, status, map[string]string{"error": message, "fix": fix})
}

var flagName = regexp.MustCompile(`--(as-of|where|columns|from|to)\b`)

// inAPITerms names parameters where a message, which the commands share, names their flags.
func inAPITerms(message string) string {
	return flagName.ReplaceAllStringFunc(message, func(flag string) string {
		return strings.ReplaceAll(flag[2:], "-", "_")
	})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}
