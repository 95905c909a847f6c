package config

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varve-cdc/varve/internal/expr"
	"github.com/varve-cdc/varve/internal/fault"
	"github.com/varve-cdc/varve/internal/spec"
)

// readAutoCDC reads a flow's auto_cdc or one table's overrides. The SCD type is
// inherited where the section gives none.
func readAutoCDC(s *section, input inputKind, inherited int) spec.AutoCDC {
	defer s.finish()
	options := spec.AutoCDC{
		Keys:             columnNames(s.get("keys").someItems()),
		StoredAsSCDType:  s.get("stored_as_scd_type").integer(0, 1, 2),
		SequenceBy:       sequence(input.fitting(s.get("sequence_by")).someItems()),
		ApplyAsDeletes:   input.fitting(s.get("apply_as_deletes")).expression(),
		ApplyAsTruncates: input.fitting(s.get("apply_as_truncates")).expression(),
	}
	options.ColumnList, options.ExceptColumnList = s.eitherList("column_list", "except_column_list")
	options.TrackHistoryColumnList, options.TrackHistoryExceptColumnList = s.eitherList("track_history_column_list", "track_history_except_column_list")
	if options.ChoosesTracking() && cmp.Or(options.StoredAsSCDType, inherited) == 1 {
		s.loader.report(s.line, s.key+" has a track_history list, but Type 1 keeps no history", "remove the list, or set stored_as_scd_type: 2")
	}
	if v := s.get("ignore_null_updates"); v.given() {
		ignore := v.boolean(false)
		options.IgnoreNullUpdates = &ignore
		if ignore {
			input.fitting(v)
		}
	}
	if v := input.fitting(s.get("late_events")); v.given() {
		options.LateEvents = v.lateness()
		options.LateForever = options.LateEvents == nil
	}
	options.Mask = s.get("mask").masks()
	readAudit(&options, s)
	readPolicies(&options, s)
	options.ColumnNames = readColumnNames(s.get("column_names"))
	return options
}

// readColumnNames takes start_at and end_at, which may also be written as the names that they replace.
func readColumnNames(v value) (names [2]string) {
	s := v.section()
	defer s.finish()
	usual := [2]string{"__START_AT", "__END_AT"}
	for i, key := range [2]string{"start_at", "end_at"} {
		given := s.get(key)
		if !given.given() {
			given = s.take(usual[i])
		}
		names[i], _ = given.text()
	}
	if strings.EqualFold(cmp.Or(names[0], usual[0]), cmp.Or(names[1], usual[1])) {
		s.loader.report(s.line, "column_names gives a version's start and end one name", "give each its own")
	}
	return names
}

// eitherList reads a list of columns and its opposite, of which one may be given.
func (s *section) eitherList(listKey, exceptKey string) (list, except []string) {
	chosen, excepted := s.get(listKey), s.get(exceptKey)
	if chosen.given() && excepted.given() {
		s.loader.report(max(chosen.line, excepted.line), fmt.Sprintf("%s and %s are both given", listKey, exceptKey), "keep one of them")
	}
	return columnNames(chosen.someItems()), columnNames(excepted.items())
}

// columnNames keeps the difference between no list and an empty one.
func columnNames(items []value) []string {
	if items == nil {
		return nil
	}
	names := []string{}
	for _, v := range items {
		name, ok := v.text()
		if ok && slices.Contains(names, name) {
			v.refuse("is in the list twice", "remove one of them")
		}
		names = append(names, name)
	}
	return names
}

// sequence reads a list of columns or expressions.
func sequence(items []value) []string {
	if items == nil {
		return nil
	}
	expressions := []string{}
	for _, v := range items {
		expressions = append(expressions, v.nameOrExpression())
	}
	return expressions
}

// expression checks the syntax only: the columns are not known until the source is read.
func (v value) expression() string {
	text, ok := v.text()
	if !ok {
		return ""
	}
	if err := expr.Check(text); err != nil {
		v.refuseSyntax(text, err)
	}
	return text
}

// refuseSyntax reports the error of an expression, unless that could show what a variable holds.
func (v value) refuseSyntax(expanded string, err error) {
	what, fix := fault.Split(err)
	if expanded != v.node.text {
		what, fix = "it is not a SQL expression once its variables are filled in", "check what the variables hold"
	}
	v.loader.report(v.line, v.key+": "+what, fix)
}

// lateness returns nil for forever.
func (v value) lateness() *spec.Lateness {
	text, ok := v.text()
	if !ok || strings.EqualFold(text, "forever") {
		return nil
	}
	if distance, err := strconv.ParseInt(text, 10, 64); err == nil && distance >= 0 {
		return &spec.Lateness{Amount: distance}
	}
	span, ok := longDuration(text)
	if !ok {
		v.refuse("is not forever, a duration or a whole number",
			"write it as 30m, 12h, 7d, 2w or 1y where the sequence is a time, and as 1000 where it is a number")
	}
	return &spec.Lateness{Amount: int64(span), IsDuration: true}
}

// longDuration is time.ParseDuration with days, weeks and years of 365 days in front, as in 1d12h.
func longDuration(text string) (time.Duration, bool) {
	const day = 24 * time.Hour
	groups := regexp.MustCompile(`^(?:(\d+)y)?(?:(\d+)w)?(?:(\d+)d)?(\d.*)?$`).FindStringSubmatch(text)
	if groups == nil {
		return 0, false
	}
	total, err := time.ParseDuration(cmp.Or(groups[4], "0s"))
	if err != nil {
		return 0, false
	}
	for i, unit := range []time.Duration{365 * day, 7 * day, day} {
		count, err := strconv.ParseInt(cmp.Or(groups[i+1], "0"), 10, 64)
		if err != nil || count > int64((math.MaxInt64-total)/unit) {
			return 0, false
		}
		total += time.Duration(count) * unit
	}
	return total, true
}
