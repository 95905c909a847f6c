package flowsql

// This file reads the list in parentheses that follows the name of a table or a view.

// declaredColumn is an entry of that list. It has no type where it only names a column of the query.
type declaredColumn struct {
	name string
	typ  tokens
}

// definition is the list, with its constraints as steps.
type definition struct {
	columns      []declaredColumn
	expectations []Option
}

const definitionSyntax = "write (id BIGINT, name STRING, CONSTRAINT valid EXPECT (id > 0) ON VIOLATION DROP ROW)"

func parseDefinition(text tokens) (d definition, _ error) {
	p := &queryParser{rest: text}
	for more := len(text) > 0; more; more = p.take(",") {
		if p.take("CONSTRAINT") {
			d.expectations = append(d.expectations, p.expectation())
			continue
		}
		column := declaredColumn{name: p.name(definitionSyntax)}
		column.typ = p.columnType()
		if p.take("NOT", "NULL") {
			d.expectations = append(d.expectations,
				expectStep(p.last.Pos.Line, column.name+" is not null", quote(column.name)+" IS NOT NULL", "fail"))
		}
		if p.take("COMMENT") && isString(p.here()) {
			p.advance(1)
		}
		d.columns = append(d.columns, column)
	}
	return d, p.finish(definitionSyntax)
}

func (p *queryParser) columnType() tokens {
	rest, angles := p.rest, 0
	return p.advance(rest.find(func(i int) bool {
		if is(rest[i], "<") {
			angles++
		} else if is(rest[i], ">") {
			angles--
		}
		return angles == 0 && is(rest[i], ",", "NOT", "COMMENT", "GENERATED", "DEFAULT", "MASK", "PRIMARY", "CONSTRAINT")
	}))
}

func (p *queryParser) expectation() Option {
	line := p.last.Pos.Line
	name := p.name(definitionSyntax)
	p.expect(definitionSyntax, "EXPECT")
	condition := p.expression()
	otherwise := "warn"
	switch {
	case p.take("ON", "VIOLATION", "DROP", "ROW"):
		otherwise = "drop"
	case p.take("ON", "VIOLATION", "FAIL", "UPDATE"):
		otherwise = "fail"
	}
	return expectStep(line, name, inSpark(condition), otherwise)
}

func expectStep(line int, name, condition, otherwise string) Option {
	return section(line, "expect", scalar("name", name), scalar("that", condition), scalar("otherwise", otherwise))
}
