package web

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"

	"github.com/varve-cdc/varve/internal/monitor"
)

const operationsPath = "/api/v1/operations"

// allOperations returns those of the flows, the API and SQL: first the ones that are running, and then the last to end.
func (s *Server) allOperations(ctx context.Context) []monitor.Operation {
	all := s.Board.Operations()
	if s.SQL != nil {
		all = append(all, s.SQL.operations(ctx)...)
	}
	slices.SortStableFunc(all, func(a, b monitor.Operation) int {
		switch {
		case a.Running == b.Running:
			return b.Ended().Compare(a.Ended())
		case a.Running:
			return -1
		default:
			return 1
		}
	})
	return all
}

func (s *Server) operations(w http.ResponseWriter, r *http.Request, q url.Values) error {
	limit, badLimit := limitOf(q, 100, mostPerPage)
	_, badKind := choice(q, "kind", monitor.KindBatch, monitor.KindCopy, monitor.KindCompaction, monitor.KindQuery, monitor.KindConnection)
	if err := errors.Join(badLimit, badKind); err != nil {
		return err
	}
	fits := func(name, value string) bool { return !q.Has(name) || q.Get(name) == value }
	found := []monitor.Operation{}
	for _, o := range s.allOperations(r.Context()) {
		if len(found) < limit && fits("id", o.ID) && fits("flow", o.Flow) && fits("kind", o.Kind) {
			found = append(found, o)
		}
	}
	reply(w, http.StatusOK, map[string][]monitor.Operation{"operations": found})
	return nil
}

// operation shows one, or cancels it.
func (s *Server) operation(w http.ResponseWriter, r *http.Request, _ url.Values) error {
	all := s.allOperations(r.Context())
	at := slices.IndexFunc(all, func(o monitor.Operation) bool { return o.ID == r.PathValue("id") })
	switch {
	case at < 0:
		return refusal{http.StatusNotFound, "there is no such operation", "take an id from " + operationsPath}
	case r.Method != http.MethodDelete:
		reply(w, http.StatusOK, all[at])
	case all[at].Running && s.SQL.cancel(r.Context(), all[at].ID):
		w.WriteHeader(http.StatusNoContent)
	default:
		return refusal{http.StatusConflict, "the operation has ended", "cancel one that is running"}
	}
	return nil
}
