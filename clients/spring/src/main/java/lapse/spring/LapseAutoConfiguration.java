package lapse.spring;

import javax.sql.DataSource;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;

/** Connects the application's primary {@code DataSource}, which must hold Lapse's schema. */
@AutoConfiguration
@EnableConfigurationProperties(LapseProperties.class)
public class LapseAutoConfiguration {
  @Bean
  Database lapseDatabase(DataSource dataSource, LapseProperties properties) {
    return new Database(dataSource, properties.namespace());
  }

  @Bean
  Json lapseJson(BeanFactory beans) {
    return Json.of(beans);
  }

  @Bean
  LapseTimers lapseTimers(Database database, Json json) {
    return new LapseTimers(database, json);
  }

  @Bean
  Worker lapseWorker(
      ConfigurableListableBeanFactory beans, Database database, Json json,
      LapseProperties properties) {
    return new Worker(() -> Handler.findAll(beans, json), database, properties);
  }
}
